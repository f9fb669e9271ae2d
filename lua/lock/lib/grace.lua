-- A new run of a server grants nothing during its grace: see run_marker.lua. The client says when that ends. It names the
-- grace's flag as well where it can, since a proxy may keep a connection open while the server behind it restarts.

local grace_left_ms

-- How many ms are left of the grace, or false.
local function grace_left()
  if grace_left_ms == nil then
    local ends = tonumber(GRACE_END)
    for i = #KEYS - FLAGS + 1, #KEYS do
      ends = math.max(ends, tonumber(redis.call('GET', KEYS[i])) or 0)
    end
    grace_left_ms = ends > 0 and ends > now_ms() and ends - now_ms()
  end
  return grace_left_ms
end

-- The reply of a step that has to wait for the end of the grace.
local function postponed()
  return string.format('postponed %d', grace_left())
end
