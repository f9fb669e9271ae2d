-- A server with a volatile-* policy may evict any key that has an expiry. So there, the keys that must not be lost
-- have none, and are listed in an index of deadlines: a sorted set of their names, scored by when to look at each.
-- The key itself says whether its time is up, so a member that is out of date does no harm:
--   a record is a hash, with its deadline (ms) in the field "until"
--   the copy of a lock is a sorted set of holds, scored by their deadlines, or a string that starts with its deadline

local SWEPT_WHEN_IDLE = 256

-- Gives the key's deadline, or nil if it is gone or has none.
local function deadline_of(key)
  local key_type = redis.call('TYPE', key).ok
  return tonumber(key_type == 'hash' and redis.call('HGET', key, 'until')
    or key_type == 'string' and string.match(redis.call('GET', key), '^%d+')
    or key_type == 'zset' and redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2] or nil)
end

-- Deletes up to `most` keys whose time is up.
local function sweep_index(index, most)
  local now = now_ms()
  for _, key in ipairs(redis.call('ZRANGEBYSCORE', index, 0, int(now), 'LIMIT', 0, most)) do
    -- A key is out of reach while its slot moves.
    local is_here, deadline = pcall(deadline_of, key)
    redis.call('ZREM', index, key)
    if not is_here or deadline and deadline > now then
      redis.call('ZADD', index, int(is_here and deadline or now + 1000), key)
    elseif deadline then
      redis.call('DEL', key)
    end
  end
end
