-- A server with a volatile-* policy may evict any key that has an expiry. So there, what must not be lost has none, and is
-- swept once its time is up. The copies of locks are found through their directory: see copies.lua. A record is a hash with
-- its deadline (ms) in the field "until", and is listed in an index of deadlines, a sorted set. The record itself says
-- whether its time is up, so a member of the index that is out of date does no harm.

local SWEPT_WHEN_IDLE = 256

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

-- Goes through the next part of a directory, and deletes the copies whose time is up. The field with no name has the cursor.
local function sweep_copies(directory)
  local cursor = redis.call('HGET', directory, '')
  local page = redis.call('HSCAN', directory, cursor or 0, 'COUNT', SWEPT_WHEN_IDLE)
  for i = 1, #page[2], 2 do
    local lock = page[2][i]
    if lock ~= '' and tonumber(string.match(page[2][i + 1], '^%d*')) <= now_ms() then
      local set = directory .. ':' .. lock
      local last = tonumber(redis.call('ZRANGE', set, -1, -1, 'WITHSCORES')[2] or 0)
      if last > now_ms() then
        redis.call('HSET', directory, lock, int(last))
      else
        redis.call('DEL', set)
        redis.call('HDEL', directory, lock)
      end
    end
  end
  if cursor then
    redis.call('HDEL', directory, '')
  end
  if page[1] ~= '0' then
    redis.call('HSET', directory, '', page[1])
  end
end

local function sweep(index, directory)
  sweep_records(index, SWEPT_WHEN_IDLE)
  if redis.call('TYPE', directory).ok == 'hash' then
    sweep_copies(directory)
  end
end
