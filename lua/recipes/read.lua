-- read: a record, and who holds its lock, at one moment.
--   keys     lock, record
--   args     the most bytes of body to send
--   replies  { server time (ms), lock value, head, size of the body, body, the field "failed" }
--            Whatever is absent is nil, and so is a body over the size.

refuse_on_replica(KEYS[2])
-- A record with a deadline in place of an expiry may not have been swept yet: see eviction/index.lua.
if tonumber(redis.call('HGET', KEYS[2], 'until') or math.huge) <= now_ms() then
  redis.call('DEL', KEYS[2])
end
local lock = redis.pcall('GET', KEYS[1])
local size = redis.call('HSTRLEN', KEYS[2], 'body')
return {
  now_ms(),
  type(lock) == 'string' and lock,
  redis.call('HGET', KEYS[2], 'head'),
  size,
  size <= tonumber(ARGV[1]) and redis.call('HGET', KEYS[2], 'body'),
  redis.call('HGET', KEYS[2], 'failed'),
}
