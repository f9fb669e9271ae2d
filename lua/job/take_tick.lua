-- take_tick: gives one tick of a job to the first claim.
-- The record is a sorted set of the latest ticks:
--   member                 score
--   rl1 <tick> <claim>     the tick
--   rl1 floor              the latest tick that was dropped; it and all before count as taken
--
--   keys     lock (only to route the call), record
--   args     tick (ms since 1970), claim, kept for (ms, or 0 for good)
--   replies  ok      this claim has the tick, now or already
--            gone    another has, or the tick is not above the floor
--            ahead   the tick is over a day ahead of the server's clock

local TICKS_KEPT, DAY_MS, FLOOR = 1000, 86400000, 'rl1 floor'
local record, tick = KEYS[2], tonumber(ARGV[1])
local claim = 'rl1 ' .. ARGV[1] .. ' ' .. ARGV[2]

if tick > now_ms() + DAY_MS then
  return 'ahead'
end
local is_new = not redis.call('ZSCORE', record, FLOOR)
if redis.call('ZREM', record, claim) == 1 then
  -- A repeat must write too, or WAIT would have nothing to confirm.
  redis.call('ZADD', record, ARGV[1], claim)
else
  local floor = tonumber(redis.call('ZSCORE', record, FLOOR)) or -1
  -- planted fault tick-taken-twice: redis.call('ZREMRANGEBYSCORE', record, ARGV[1], ARGV[1])
  if tick <= floor or redis.call('ZCOUNT', record, ARGV[1], ARGV[1]) > 0 then
    return 'gone'
  end
  redis.call('ZADD', record, ARGV[1], claim, int(floor), FLOOR)

  -- The floor never passes the clock, or one fast replica could block ticks to come.
  local excess = redis.call('ZCARD', record) - 1 - TICKS_KEPT
  local old = excess > 0
    and redis.call('ZRANGEBYSCORE', record, '(' .. int(floor), int(now_ms()), 'WITHSCORES', 'LIMIT', 0, excess)
  if old and #old > 0 then
    redis.call('ZREMRANGEBYSCORE', record, '(' .. int(floor), old[#old])
    redis.call('ZADD', record, old[#old], FLOOR)
  end
end
keep_record(record, ARGV[3] == '0' and 0 or ARGV[3] + math.max(tick - now_ms(), 0), is_new)
return 'ok'
