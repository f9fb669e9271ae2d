-- The shortcuts for the locks that are kept in a sorted set or a hash. Their steps
-- are named after the layout, as in lock_zset and lock_hash.
--   lock     acquire, for a hold that reserves one fence and has no watch.
--            It replies with the fence alone, if the lock is free and has no queue.
--   unlock   release. It replies ok, if the token is the only holder and the lock has no queue.
--   keep     renew. It replies ok, if the token holds and has no more than the ttl left.

local shortcuts = {}

local function millis_of(digits)
  return tonumber(string.sub(digits, 1, 13))
end

local function write_first_hold(is_hash, key, hold, fence, deadline)
  local token, party, weight = string.match(hold, '^([^ ]+) [^ ]+ ([^ ]+) ([^ ]+)')
  if is_hash then
    local mark = 'rl1 ' .. fence .. ' ' .. deadline .. ' ' .. party
    return redis.pcall('HSET', key, '__redlatch:' .. token, deadline .. ' ' .. hold, '__redlatch', mark, party, '1') == 3
  end
  -- With the longest member first, Redis does not begin with a compact encoding that it then has to convert.
  local index = '-' .. fence
  local stored = 'rl1 ' .. fence .. ' ' .. hold
  return redis.pcall('ZADD', key, index, stored, index, '#' .. token, '-' .. weight, '__redlatch', deadline, token) == 4
end

function shortcuts.lock(is_hash, count, k, a, replies, done)
  local all_free = is_clear(k + 1, k + 2 * count)
  local fences, now = issue_fences(count, k, a, true, all_free)
  local taken, last_ttl, deadline = {}, nil, nil
  for i = 1, fences and count or 0 do
    local key, ttl = KEYS[k + i], ARGV[a + count + i]
    local fence = not taken[key] and (all_free or redis.pcall('EXISTS', key, KEYS[k + count + i]) == 0) and fences[i]
    if fence then
      if ttl ~= last_ttl then
        last_ttl, deadline = ttl, string.format('%d', millis_of(now) + ttl)
      end
      replies[done + i] = write_first_hold(is_hash, key, ARGV[a + i], fence, deadline)
        and redis.pcall('PEXPIRE', key, ttl) == 1 and fence
    end
    taken[key] = true
  end
end

-- The deadline of a token's hold, if it has one. For a hash it also gives the rest of the field.
local function deadline_of(is_hash, key, token)
  local value = is_hash and redis.pcall('HGET', key, '__redlatch:' .. token) or not is_hash and redis.pcall('ZSCORE', key, token)
  if type(value) == 'string' then
    return tonumber(is_hash and string.sub(value, 1, 13) or value), is_hash and string.sub(value, 14)
  end
end

local function deadline_if_alone(is_hash, key, token)
  if is_hash then
    return redis.pcall('HLEN', key) == 3 and deadline_of(true, key, token)
  end
  -- One hold makes four members, and its token has the highest score.
  local last = redis.pcall('ZRANGE', key, '3', '4', 'WITHSCORES')
  return last[1] == token and not last[3] and tonumber(last[2])
end

function shortcuts.unlock(is_hash, count, k, a, replies, done)
  local no_queues = redis.pcall('EXISTS', unpack(KEYS, k + count + 1, k + 2 * count)) == 0
  local now = (no_queues or count > 1) and clock_digits()
  local freed = {}
  now = now and millis_of(now)
  for i = 1, now and count or 0 do
    local deadline = (no_queues or redis.pcall('EXISTS', KEYS[k + count + i]) == 0)
      and deadline_if_alone(is_hash, KEYS[k + i], ARGV[a + i])
    if deadline and deadline > now then
      freed[#freed + 1], replies[done + i] = KEYS[k + i], 'ok'
    end
  end
  delete_freed(freed, #freed, count, replies, done)
end

function shortcuts.keep(is_hash, count, k, a, replies, done)
  local now = clock_digits()
  now = now and millis_of(now)
  for i = 1, now and count or 0 do
    local key, token, ttl = KEYS[k + i], ARGV[a + i], tonumber(ARGV[a + count + i])
    local deadline, rest = deadline_of(is_hash, key, token)
    local left = deadline and deadline > now and deadline <= now + ttl and redis.pcall('PTTL', key)
    -- The expiry goes first, since a full server accepts that write, and then all that follow it.
    if type(left) == 'number' and left <= ttl and redis.pcall('PEXPIRE', key, ARGV[a + count + i]) == 1 then
      deadline = string.format('%d', now + ttl)
      local added = is_hash and redis.pcall('HSET', key, '__redlatch:' .. token, deadline .. rest)
        or redis.pcall('ZADD', key, deadline, token)
      replies[done + i] = added == 0 and 'ok'
    end
  end
end

return shortcuts
