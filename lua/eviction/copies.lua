-- On a server that evicts, each lock has a copy with no expiry, from which an evicted lock key is made again.
-- It is a sorted set at <prefix>__redlatch:{<tag>}:copy:<name>:
--   member                                               score
--   <the index of an owner's read, or -> <stored hold>   deadline, ms
-- The shortcut for a mutex writes a string instead, which is quicker: <deadline> <stored hold>. Any other change turns that
-- into the sorted set first.
-- The copy's key is not declared, so that a renewal still names one key and works while a slot moves. A write to the
-- copy may then be refused, and the next renewal makes up for that.

local api, key_of, next_tag = {}, {}, string.gmatch(TAGS, '%d+')
local HELPERS = PREFIX .. '__redlatch:{'
local INDEX = HELPERS .. INDEX_TAG .. '}:deadlines'

local function count_existing(keys, first, last)
  local count = redis.pcall('EXISTS', unpack(keys, first, last))
  return type(count) == 'number' and count or nil
end

-- Names the copies of the next `count` steps, whose locks follow KEYS[k]. Gives those of the locks that may have been
-- evicted. `expects_free` says which of the two checks is likelier to settle that.
function api.locate(k, count, expects_free)
  local keys = {}
  for i = 1, count do
    local lock = KEYS[k + i]
    keys[i] = HELPERS .. next_tag() .. '}:copy:' .. string.sub(lock, #PREFIX + 1)
    key_of[lock] = keys[i]
  end
  if not expects_free and count_existing(KEYS, k + 1, k + count) == count or count_existing(keys, 1, count) == 0 then
    return {}
  end
  local missing = {}
  for i = 1, count do
    if redis.call('TYPE', KEYS[k + i]).ok == 'none' and (redis.pcall('TYPE', keys[i]).ok or 'none') ~= 'none' then
      missing[#missing + 1] = KEYS[k + i]
    end
  end
  return missing
end

-- Gives the key of a lock's copy, which is then a sorted set if there is any.
function api.open(lock)
  local key = key_of[lock]
  local value = redis.pcall('TYPE', key).ok == 'string' and redis.call('GET', key)
  if value then
    local deadline, stored = string.match(value, '^(%d+) (.*)$')
    redis.call('DEL', key)
    redis.pcall('ZADD', key, deadline, '- ' .. stored)
  end
  return key
end

function api.add(lock, member, ttl)
  local key, deadline = api.open(lock), int(now_ms() + ttl)
  if redis.pcall('ZADD', key, deadline, member) == 1 then
    redis.pcall('ZREMRANGEBYSCORE', key, 0, int(now_ms()))
    redis.pcall('ZADD', INDEX, 'NX', deadline, key)
  end
end

function api.remove(lock, member)
  redis.pcall('ZREM', api.open(lock), member)
end

-- The holds of one owner share a fence.
function api.set_every_fence(lock, fence)
  local found = redis.pcall('ZRANGE', key_of[lock], 0, -1, 'WITHSCORES')
  for i = 1, #found, 2 do
    local member = string.gsub(found[i], ' rl1 %d+ ', string.format(' rl1 %016d ', fence), 1)
    redis.pcall('ZREM', key_of[lock], found[i])
    redis.pcall('ZADD', key_of[lock], found[i + 1], member)
  end
end

-- Drops the copies of locks that have been freed.
function api.forget(locks)
  local keys = {}
  for i, lock in ipairs(locks) do
    keys[i] = key_of[lock]
  end
  if keys[1] then
    redis.pcall('DEL', unpack(keys))
    redis.pcall('ZREM', INDEX, unpack(keys))
  end
end

-- These two follow a run of the shortcuts for a mutex, and have their arguments.
function api.follow_lock(count, k, a, replies, done)
  local values, indexed, n, ttl, deadline = {}, {}, 0, nil, nil
  for i = 1, count do
    if replies[done + i] then
      if ARGV[a + count + i] ~= ttl then
        ttl = ARGV[a + count + i]
        deadline = int(now_ms() + ttl)
      end
      local key = key_of[KEYS[k + i]]
      values[n + 1], values[n + 2] = key, deadline .. ' rl1 ' .. replies[done + i] .. ' ' .. ARGV[a + i]
      indexed[n + 1], indexed[n + 2], n = deadline, key, n + 2
    end
  end
  if n > 0 then
    -- MSET may be denied.
    for i = 1, redis.pcall('MSET', unpack(values)).ok and 0 or n, 2 do
      redis.pcall('SET', values[i], values[i + 1])
    end
    redis.pcall('ZADD', INDEX, unpack(indexed))
  end
end

function api.follow_unlock(count, k, replies, done)
  local freed = {}
  for i = 1, count do
    freed[#freed + 1] = replies[done + i] and KEYS[k + i] or nil
  end
  api.forget(freed)
end

-- Gives records, which have no expiry, their deadlines: the list has the deadline and the key of each in turn. It sweeps
-- more keys than it adds, so that the index keeps up with any load.
function api.index_records(deadlines_and_keys)
  redis.call('ZADD', INDEX, unpack(deadlines_and_keys))
  sweep_index(INDEX, #deadlines_and_keys)
end

return api
