-- A server with a volatile-* policy may evict any key that has an expiry. So there, what must not be lost has none, and is
-- swept once its time is up. The copies of locks are found through their directory: see copies.lua. A record is a hash with
-- its deadline (ms) in the field "until", and is listed in an index of deadlines, a sorted set. The record itself says
-- whether its time is up, so a member of the index that is out of date does no harm.

-- Deletes up to `most` records whose time is up.
local function sweep_records(index, most)
  local now = now_ms()
  for _, key in ipairs(redis.call('ZRANGEBYSCORE', index, 0, int(now), 'LIMIT', 0, most)) do
    local found = redis.pcall('HGET', key, 'until')
    -- A key is out of reach while its slot moves.
    local deadline = type(found) == 'table' and now + 1000 or tonumber(found)
    redis.call('ZREM', index, key)
    if deadline and deadline > now then
      redis.call('ZADD', index, int(deadline), key)
    elseif deadline then
      redis.call('DEL', key)
    end
  end
end
