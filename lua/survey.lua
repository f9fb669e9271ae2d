-- survey: tells a client about this run of the server, and begins the run's grace if it is new.
--
-- A run lasts from a start or a promotion to the next. A new run may lack holds that were granted before it, so it
-- grants nothing for a while, and their holders put them back. Its marker is a string with no expiry:
--   rl1 <end of the grace, ms> <start of the grace, ms> <name of the run>
-- During the grace there is a flag as well, which steps can test for cheaply. It is a string with the end of the grace. It
-- has no expiry, which could get it evicted, so the first survey after the grace deletes it.
--
--   keys     the marker, if this server has a slot for one; then, if a script may name any keys, the flag, the index
--            of deadlines and the directory of copies
--   args     the length of the grace (ms), or nothing to begin none; the runs that the client knows to have had
--            theirs, each followed by a space
--   replies  { server time (ms), name of the run or nil, start of the grace or 0, end of the grace or 0,
--              what INFO says of the server, its replication and its memory }
--            unfit <why>   no lock can work here

-- A server that has been up for longer was not restarted just now, even if it had much to load.
local YOUNG_SECONDS = 3600

local time = redis.pcall('TIME')
if time.err then
  return 'unfit TIME ' .. time.err
elseif string.format('%d', 2 ^ 52) ~= '4503599627370496' then
  return 'unfit integers'
end

local about_server, about_replication = info('server'), info('replication')
local run = run_name(about_server, about_replication)

local function is_new_run()
  if run and string.find(ARGV[2], run .. ' ', 1, true) then
    return false
  elseif not run then
    -- Only a missing marker shows a restart.
    return KEYS[1] and ARGV[1] ~= '0'
  elseif was_promoted(about_replication) then
    return true
  end
  -- The crate's test servers note this error when they first start, since no lock can be older than they are.
  return ARGV[1] ~= '0' and tonumber(info_field(about_server, 'uptime_in_seconds') or 0) < YOUNG_SECONDS
    and not info_field(info('errorstats'), 'errorstat_REDLATCHFIRSTRUN')
end

local marker = KEYS[1] and redis.pcall('GET', KEYS[1])
local ends, began, marked_run = string.match(type(marker) == 'string' and marker or '', '^rl1 (%d+) (%d+) (%S+)$')
if not marked_run or run and marked_run ~= run then
  ends, began = 0, 0
  if ARGV[1] ~= '' and is_new_run() then
    ends, began = now_ms() + ARGV[1], now_ms()
    -- planted fault no-grace: ends = began
    if KEYS[1] then
      -- A full server accepts the first write, and then lets the second through.
      redis.pcall('DEL', KEYS[1])
      redis.pcall('SET', KEYS[1], string.format('rl1 %013d %d ', ends, began) .. (run or '-'))
    end
    if KEYS[2] then
      redis.pcall('SET', KEYS[2], int(ends))
    end
  end
end

if KEYS[2] then
  if tonumber(ends) <= now_ms() and type(redis.pcall('GET', KEYS[2])) == 'string' then
    redis.pcall('DEL', KEYS[2])
  end
  pcall(sweep, KEYS[3], KEYS[4])
end
return { now_ms(), run or false, tonumber(began), tonumber(ends), about_server .. about_replication .. info('memory') }
