-- create: makes a stock, unless there is one. ledger.lua has its layout.
--   keys     stock, index of expiries
--   args     units, token, kept for (ms)
--   replies  ok     this call made it, now or already
--            gone   another did

local found = redis.call('HMGET', KEYS[1], 'head', 'made')
if found[1] or found[2] == ARGV[2] then
  touch(KEYS[1])
  return found[2] == ARGV[2] and 'ok' or 'gone'
end
-- This fails if the key has another type, which is then left alone.
if redis.call('ZCOUNT', KEYS[2], 0, '+inf') > 0 then
  delete_large(KEYS[2])
end
redis.call('HSET', KEYS[1], 'head', 'rl1 ' .. ARGV[1] .. ' 0 0 0', 'made', ARGV[2])
redis.call('PEXPIRE', KEYS[1], ARGV[3])
return 'ok'
