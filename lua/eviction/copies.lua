-- On a server that evicts, each lock has a copy with no expiry, from which an evicted lock key is made again. The copies
-- are listed in a directory, which is a hash at <prefix>__redlatch:{<tag>}:copies:
--   field        value
--   <lock key>   <deadline, ms> <stored hold>   for a mutex
--                <when to look at it, ms>       for any other lock, whose holds are in a sorted set
-- That set is at <directory>:<lock key>:
--   member                                               score
--   <the index of an owner's read, or -> <stored hold>   deadline, ms
-- These keys are not declared, so that a renewal still names one key and works while a slot moves. A write to them
-- may then be refused, and the next renewal makes up for that.

local api = {}
local HELPERS = EVICTION.prefix .. '__redlatch:{' .. EVICTION.tag
local DIRECTORY = HELPERS .. '}:copies'

local function set_of(lock)
  return DIRECTORY .. ':' .. lock
end

-- The target of a slot move must not make a key that is still on its way, or the move would fail.
local function may_write(key)
  return EVICTION.moving == '0' or redis.pcall('EXISTS', key) == 1
end

-- Of the `count` locks that follow KEYS[k], gives those that may have been evicted. `expects_free` says whether they are
-- likelier to be free or held.
function api.missing(k, count, expects_free)
  local missing = {}
  if expects_free or redis.pcall('EXISTS', unpack(KEYS, k + 1, k + count)) ~= count then
    if EVICTION.moving == '1' and not expects_free then
      error('TRYAGAIN the copy of a lock may be on another node', 0)
    end
    local listed = redis.pcall('HMGET', DIRECTORY, unpack(KEYS, k + 1, k + count))
    for i = 1, count do
      if listed[i] and redis.call('TYPE', KEYS[k + i]).ok == 'none' then
        missing[#missing + 1] = KEYS[k + i]
      end
    end
  end
  -- planted fault no-copies: missing = {}
  return missing
end

-- The live holds in a lock's copy, the latest first: each member, and then its deadline.
function api.holds(lock)
  local deadline, stored = string.match(redis.call('HGET', DIRECTORY, lock) or '', '^(%d+) (.*)$')
  -- A full server accepts this write, which changes nothing, and then lets the rest through.
  redis.call('HDEL', DIRECTORY, '-')
  if stored then
    return tonumber(deadline) > now_ms() and { '- ' .. stored, deadline } or {}
  end
  return redis.call('ZREVRANGEBYSCORE', set_of(lock), '+inf', '(' .. int(now_ms()), 'WITHSCORES')
end

function api.set_mutex(lock, stored, ttl)
  if may_write(DIRECTORY) then
    redis.pcall('HSET', DIRECTORY, lock, int(now_ms() + ttl) .. ' ' .. stored)
  end
end

function api.add(lock, member, ttl)
  local key, deadline = set_of(lock), int(now_ms() + ttl)
  if may_write(key) and redis.pcall('ZADD', key, deadline, member) == 1 then
    redis.pcall('ZREMRANGEBYSCORE', key, 0, int(now_ms()))
  end
  if may_write(DIRECTORY) then
    redis.pcall('HSET', DIRECTORY, lock, deadline)
  end
end

function api.remove(lock, member)
  redis.pcall('ZREM', set_of(lock), member)
end

-- The holds of one owner share a fence.
function api.set_every_fence(lock, fence)
  local found = redis.pcall('ZRANGE', set_of(lock), 0, -1, 'WITHSCORES')
  for i = 1, #found, 2 do
    local member = string.gsub(found[i], ' rl1 %d+ ', string.format(' rl1 %016d ', fence), 1)
    redis.pcall('ZREM', set_of(lock), found[i])
    redis.pcall('ZADD', set_of(lock), found[i + 1], member)
  end
end

-- Drops the copy of a lock that is free.
function api.forget(lock)
  redis.pcall('DEL', set_of(lock))
  redis.pcall('HDEL', DIRECTORY, lock)
end

function api.forget_mutexes(locks)
  if locks[1] then
    redis.pcall('HDEL', DIRECTORY, unpack(locks))
  end
end

-- These two follow a run of the shortcuts for a mutex, and have their arguments.
function api.follow_lock(count, k, a, replies, done)
  local fields, n, ttl, start = {}, 0, nil, nil
  for i = 1, count do
    if replies[done + i] then
      if ARGV[a + count + i] ~= ttl then
        ttl = ARGV[a + count + i]
        start = int(now_ms() + ttl) .. ' rl1 '
      end
      fields[n + 1], fields[n + 2], n = KEYS[k + i], start .. replies[done + i] .. ' ' .. ARGV[a + i], n + 2
    end
  end
  if n > 0 then
    redis.pcall('HSET', DIRECTORY, unpack(fields))
  end
end

function api.follow_unlock(count, k, replies, done)
  local freed = {}
  for i = 1, count do
    freed[#freed + 1] = replies[done + i] and KEYS[k + i] or nil
  end
  api.forget_mutexes(freed)
end

-- Lists records in the index of deadlines: the list has the deadline and the key of each in turn. It sweeps more keys than
-- it adds, so that the index keeps up with any load.
function api.index_records(deadlines_and_keys)
  redis.call('ZADD', HELPERS .. '}:deadlines', unpack(deadlines_and_keys))
  sweep_records(HELPERS .. '}:deadlines', #deadlines_and_keys)
end

return api
