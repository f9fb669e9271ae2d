-- Whether this run of the server is new, and how its grace begins.
--
-- A run lasts from a start or a promotion to the next. A new run may lack holds that were granted before it, so it
-- grants nothing for a while, and their holders put them back. Its marker is a string with no expiry:
--   rl1 <end of the grace, ms> <start of the grace, ms> <name of the run>
-- During the grace there is a flag as well, which steps can test for cheaply. It is a string with the end of the grace. A
-- survey writes it with no expiry, which could get it evicted, and the first survey after the grace deletes it.

-- A server that has been up for longer was not restarted just now, even if it had much to load.
local YOUNG_SECONDS = 3600

local about_server, about_replication = info('server'), info('replication')
local run = run_name(about_server, about_replication)

-- `list` has the names of runs, each followed by a space.
local function is_run_in(list)
  return string.find(list, run .. ' ', 1, true) ~= nil
end

-- The crate's test servers note this error when they first start, since no lock can be older than they are.
local function has_just_restarted()
  return tonumber(info_field(about_server, 'uptime_in_seconds') or 0) < YOUNG_SECONDS
    and not info_field(info('errorstats'), 'errorstat_REDLATCHFIRSTRUN')
end

-- The end and the start of the grace, if the marker is that of this run.
local function read_marker(key)
  local marker = redis.pcall('GET', key)
  local ends, began, marked_run = string.match(type(marker) == 'string' and marker or '', '^rl1 (%d+) (%d+) (%S+)$')
  if marked_run and (not run or marked_run == run) then
    return tonumber(ends), tonumber(began)
  end
end

-- A full server accepts a DEL, and then lets the script's other writes through.
local function overwrite(key, value)
  redis.pcall('DEL', key)
  redis.pcall('SET', key, value)
end

-- Begins a grace, and returns its end and its start. The server may have no key for a marker.
local function begin_grace(length_ms, marker_key)
  local ends, began = now_ms() + length_ms, now_ms()
  -- planted fault no-grace: ends = began
  if marker_key then
    overwrite(marker_key, string.format('rl1 %013d %d ', ends, began) .. (run or '-'))
  end
  return ends, began
end
