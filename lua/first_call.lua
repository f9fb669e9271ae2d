-- A server that has restarted has lost its scripts, so the first call that can grant there is sent in full, behind a survey.
-- That survey may fail although the call runs, as when a proxy reaches the server again just between the two. Other clients
-- could then use the script with no survey at all. So a call that is sent in full has one more argument at its end:
--   first <length of the grace, ms> <how many flags end KEYS> <the runs that the client has surveyed>
-- On any other run that has just started, it sets those flags itself. The next survey then begins the grace in the usual way.

if string.sub(ARGV[#ARGV], 1, 6) == 'first ' then
  local JUST_STARTED_SECONDS = 300
  local grace_ms, flag_count, surveyed = string.match(table.remove(ARGV), '^first (%d+) (%d+) (.*)$')
  local about_server = redis.pcall('INFO', 'server')
  local id = type(about_server) == 'string' and string.match(about_server, 'run_id:(%x+)')
  local uptime = id and tonumber(string.match(about_server, 'uptime_in_seconds:(%d+)'))
  if uptime and uptime < JUST_STARTED_SECONDS and not string.find(surveyed, id, 1, true) then
    local time = redis.call('TIME')
    local ends = string.format('%d', time[1] * 1000 + time[2] / 1000 + grace_ms)
    for i = #KEYS - flag_count + 1, #KEYS do
      -- A full server accepts the first write, and then lets the second through.
      if (tonumber(redis.pcall('GET', KEYS[i])) or 0) < time[1] * 1000 then
        redis.pcall('DEL', KEYS[i])
        redis.pcall('SET', KEYS[i], ends, 'PX', grace_ms)
      end
    end
  end
end
