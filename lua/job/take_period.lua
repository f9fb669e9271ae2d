-- take_period: lets a command start, unless the job last started less than a period ago. The start is a tick of the job, at
-- the server's time: see take_tick.lua for the record. Only the latest start is kept:
--   member                     score
--   rl1 <time> <claim> start   the time
--
--   keys     lock (only to route the call), record
--   args     claim, the least time from a start to the next (ms), the same from a scheduled tick (ms)
--   replies  ok      this claim has the start, now or already
--            gone    the job has started too recently

local record, ending = KEYS[2], ' ' .. ARGV[1] .. ' start'
local latest = redis.call('ZRANGE', record, -1, -1, 'WITHSCORES')
local member, time = latest[1], tonumber(latest[2])
local is_start = member and string.sub(member, -6) == ' start'

if is_start and string.sub(member, -#ending) == ending then
  -- A repeat must write too, or WAIT would have nothing to confirm.
  redis.call('ZREM', record, member)
  redis.call('ZADD', record, latest[2], member)
  return 'ok'
elseif member and now_ms() < time + (is_start and ARGV[2] or ARGV[3]) then
  return 'gone'
end
redis.call('ZADD', record, 'NX', int(now_ms()), 'rl1 ' .. int(now_ms()) .. ending, -1, 'rl1 floor')
if is_start then
  redis.call('ZREM', record, member)
end
keep_record(record, 0)
return 'ok'
