-- Writes a field of a hash again, so that a replica refuses and WAIT has something to confirm. A full server accepts
-- the first write, which changes nothing, and then lets the second through.

local function touch(key, field, value)
  redis.call('HDEL', key, '')
  if value then
    redis.call('HSET', key, field, value)
  end
end
