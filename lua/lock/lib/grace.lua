-- A new run of a server grants nothing during its grace: see survey.lua. The client says when that ends. It names the
-- run's marker as well where it can, since a proxy may keep a connection open while the server behind it restarts.

local grace_left_ms

-- How many ms are left of the grace, or false.
local function grace_left()
  if grace_left_ms == nil then
    local ends = tonumber(GRACE_END)
    for i = #KEYS - MARKERS + 1, #KEYS do
      local marker = redis.pcall('GET', KEYS[i])
      ends = type(marker) == 'string' and math.max(ends, tonumber(string.sub(marker, 5, 17)) or 0) or ends
    end
    grace_left_ms = ends > 0 and ends > now_ms() and ends - now_ms()
  end
  return grace_left_ms
end

-- The reply of a step that has to wait for the end of the grace.
local function postponed()
  return string.format('postponed %d', grace_left())
end
