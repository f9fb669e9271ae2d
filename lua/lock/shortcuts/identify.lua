-- identify: says which server ran the batch. It has no general step.
--   keys     none
--   args     none
--   replies  server <run id> <uptime, s>
--            server                          INFO is not allowed

local function identify()
  local info = redis.pcall('INFO', 'server')
  -- A plain search is many times faster than a pattern that is tried at each position.
  local id_at = type(info) == 'string' and string.find(info, 'run_id:', 1, true)
  local uptime_at = id_at and string.find(info, 'uptime_in_seconds:', 1, true)
  local run_id = uptime_at and string.match(info, '^run_id:(%x+)', id_at)
  local uptime = run_id and string.match(info, '^uptime_in_seconds:(%d+)', uptime_at)
  return uptime and 'server ' .. run_id .. ' ' .. uptime or 'server'
end
