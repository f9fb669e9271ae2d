-- What Redisson's own clients need from a lock that they share.

-- After a release, redlatch's waiters leave the lock to Java's for this long,
-- and then have as long in which they need not do so again. Without that they
-- win nearly every race, since they react sooner than a Java thread does.
local JAVA_TURN_MS = 10
-- The member of the queue whose score is minus the time at which Java's turn began.
local JAVA_TURN = 'redisson'
local MAX_REDISSON_FIELDS = 64

local function redisson_name(what, key)
  return what .. ':' .. (string.find(key, '{', 1, true) and key or '{' .. key .. '}')
end

-- Java's waiters sleep until the expiry that they last saw, unless a message
-- wakes them. Those of its plain lock, its read-write lock and its fair lock
-- each have their own channel. Returns whether the fair lock has a waiter.
local function wake_redisson(key)
  local channel = redisson_name('redisson_lock__channel', key)
  local next_fair = redis.pcall('LINDEX', redisson_name('redisson_lock_queue', key), 0)
  -- On a cluster, Java may or may not use sharded subscriptions.
  for _, sharded in ipairs(DELIVERY == 'plain' and { false } or { true, false }) do
    publish(sharded, channel, '0')
    publish(sharded, redisson_name('redisson_rwlock', key), '1')
    if type(next_fair) == 'string' then
      publish(sharded, channel .. ':' .. next_fair, '0')
    end
  end
  return type(next_fair) == 'string'
end

local function count_on_node(channel)
  return (count_listeners(false, channel) or 0) + (DELIVERY ~= 'plain' and count_listeners(true, channel) or 0)
end

-- Redlatch's own waiters also listen on the channel that has the queue's name.
local function java_is_listening(keys)
  local all = count_on_node(redisson_name('redisson_lock__channel', keys.lock))
    + count_on_node(redisson_name('redisson_rwlock', keys.lock))
  return all > 0 and all > count_on_node(keys.queue)
end

-- How many ms are left of Java's turn. It is negative once that has ended.
local function java_turn_left(keys)
  local score = redis.call('ZSCORE', keys.queue, JAVA_TURN)
  return score and math.min(JAVA_TURN_MS - score - now_ms(), JAVA_TURN_MS) or -JAVA_TURN_MS
end

-- Called when a hold has been removed. A longer one may have set the expiry that Java's waiters saw.
local function tell_redisson_of_end(keys, held)
  if held.kind ~= 'redisson' then
    return
  end
  local left = redis.call('PTTL', keys.lock)
  if left == -2 then
    local java_waits = wake_redisson(keys.lock) or java_is_listening(keys)
    if java_waits and java_turn_left(keys) <= -JAVA_TURN_MS then
      redis.call('ZADD', keys.queue, int(-now_ms()), JAVA_TURN)
      keep_for(keys.queue, 2 * JAVA_TURN_MS)
    end
  elseif left + 1000 < held.left then
    wake_redisson(keys.lock)
  end
end

-- The hold count of each owner, if a foreign key is a lock of Redisson's. Its
-- fields are "<uuid>:<thread>", and a read-write lock has "mode" beside them.
local function redisson_owners(key, lock)
  local size = lock.foreign == 'hash' and redis.pcall('HLEN', key)
  if type(size) ~= 'number' or size > MAX_REDISSON_FIELDS then
    return {}
  end
  local fields, owners = redis.call('HGETALL', key), {}
  for i = 1, #fields, 2 do
    local field, value = fields[i], fields[i + 1]
    local is_owner = string.find(field, '^%x+%-%x+%-%x+%-%x+%-%x+:%-?%d+[:%a]*$')
    if is_owner and #value < 10 and string.find(value, '^%d+$') then
      owners[field] = value
    elseif field ~= 'mode' or value ~= 'read' and value ~= 'write' then
      return {}
    end
  end
  return owners
end
