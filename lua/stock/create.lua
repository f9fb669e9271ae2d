-- create: makes a stock, unless there is one. ledger.lua has its layout.
--   keys     stock, index of expiries
--   args     units, token, kept for (ms, or 0 for good)
--   replies  ok     this call made it, now or already
--            gone   another did

local found = redis.call('HMGET', KEYS[1], 'head', 'made')
if found[1] or found[2] == ARGV[2] then
  touch(KEYS[1], 'made', found[2])
  return found[2] == ARGV[2] and 'ok' or 'gone'
end
-- This fails if the key has another type, which is then left alone.
if redis.call('ZCOUNT', KEYS[2], 0, '+inf') > 0 then
  delete_large(KEYS[2])
end
-- What a removed stock has left has an expiry, which the new stock must not inherit.
if found[2] then
  redis.call('DEL', KEYS[1])
end
redis.call('HSET', KEYS[1], 'head', 'rl1 ' .. ARGV[1] .. ' 0 0 0', 'made', ARGV[2], 'kept', ARGV[3])
if ARGV[3] ~= '0' then
  redis.call('PEXPIRE', KEYS[1], ARGV[3])
end
return 'ok'
