-- A new run of a server grants nothing during its grace: see survey.lua. The client says when that ends. It names the
-- run's marker as well where it can, since a proxy may keep a connection open while the server behind it restarts.

local time_reply, grace_left_ms

-- The reply of TIME, which is read at most once for the shortcuts and the grace.
local function server_time()
  time_reply = time_reply or redis.pcall('TIME')
  return time_reply
end

-- How many ms are left of the grace, or false.
local function grace_left()
  if grace_left_ms == nil then
    local ends = tonumber(GRACE_END)
    for i = #KEYS - MARKERS + 1, #KEYS do
      local marker = redis.pcall('GET', KEYS[i])
      ends = type(marker) == 'string' and math.max(ends, tonumber(string.sub(marker, 5, 17)) or 0) or ends
    end
    local time = ends > 0 and server_time()
    local left = time and time[1] and ends - time[1] * 1000 - math.floor(time[2] / 1000) or 0
    grace_left_ms = left > 0 and left
  end
  return grace_left_ms
end

-- The reply of a step that has to wait for the end of the grace.
local function postponed()
  return string.format('postponed %d', grace_left())
end
