-- Makes time pass, by moving every deadline of every lock and queue.
--   keys     lock, queue, counter (unused) and counts of waiters, for each name
--   args     ms

local by = tonumber(ARGV[1])

-- `pattern` captures what comes before the deadline, and then the deadline.
local function moved(text, pattern)
  return (string.gsub(text, pattern, function(before, deadline)
    return before .. string.format('%d', deadline - by)
  end))
end

local function age_hash(key)
  local fields = redis.call('HGETALL', key)
  for i = 1, #fields, 2 do
    if string.find(fields[i], '^__redlatch') then
      local pattern = fields[i] == '__redlatch' and '^(rl1 %d+ )(%d+)' or '^(%s*)(%d+)'
      redis.call('HSET', key, fields[i], moved(fields[i + 1], pattern))
    end
  end
end

local function age_zset(key)
  for _, token in ipairs(redis.call('ZRANGEBYSCORE', key, 1, '+inf')) do
    redis.call('ZINCRBY', key, -by, token)
  end
end

local function age_queue(key)
  redis.call('ZADD', key, 'XX', 'INCR', by, 'reserved')
  for _, monitor in ipairs(redis.call('ZRANGEBYSCORE', key, '-inf', '-7e15')) do
    redis.call('ZINCRBY', key, by, monitor)
  end
  local entries = redis.call('ZRANGEBYSCORE', key, 1, '+inf', 'WITHSCORES')
  for i = 1, #entries, 2 do
    redis.call('ZREM', key, entries[i])
    redis.call('ZADD', key, entries[i + 1], moved(entries[i], '^(%S+ )(%d+)'))
  end
end

local function age_counts(key)
  local fields = redis.call('HGETALL', key)
  for i = 1, #fields, 2 do
    redis.call('HSET', key, fields[i], moved(fields[i + 1], '^(%d+ )(%d+)'))
  end
end

local function age_expiry(key)
  local left = redis.call('PTTL', key)
  if left >= 0 then
    redis.call('PEXPIRE', key, left - by)
  end
end

local DIRECTORY = 'lock:__redlatch:{0}:copies'
for _, lock in ipairs(redis.call('HKEYS', DIRECTORY)) do
  redis.call('HSET', DIRECTORY, lock, moved(redis.call('HGET', DIRECTORY, lock), '^(%s*)(%d+)'))
  age_zset(DIRECTORY .. ':' .. lock)
end

for i = 1, #KEYS, 4 do
  local lock, queue = KEYS[i], KEYS[i + 1]
  local key_type = redis.call('TYPE', lock).ok
  if key_type == 'hash' then
    age_hash(lock)
  elseif key_type == 'zset' and redis.call('ZSCORE', lock, '__redlatch') then
    age_zset(lock)
  end
  age_queue(queue)
  age_counts(KEYS[i + 3])
  age_expiry(KEYS[i + 3])
  age_expiry(lock)
  age_expiry(queue)
end
