-- Read-write locks, semaphores and group locks: a sorted set. Holds of one
-- kind and party share it, up to a limit on their weights (0 is no limit).
--   member          score
--   <token>         deadline, ms
--   #<token>        -fence, which leads to the next member
--   <stored hold>   -fence
--   __redlatch      -(weight in use)
--   @<token>        only for a reader that has an owner: see lib/readers.lua
-- Only deadlines are positive, so expiry is a range query and every step is
-- logarithmic in the number of holders.

local as_zset = {}
local USED = '__redlatch'

local function read_hold(key, token, deadline)
  local score = redis.call('ZSCORE', key, '#' .. token)
  for _, member in ipairs(redis.call('ZRANGEBYSCORE', key, score, score)) do
    local hold = parse_stored(member)
    if hold and hold.token == token then
      hold.left = deadline - now_ms()
      return hold
    end
  end
end

local function read_holds(key, tokens_and_deadlines)
  local holds = {}
  for i = 1, #tokens_and_deadlines, 2 do
    holds[#holds + 1] = read_hold(key, tokens_and_deadlines[i], tokens_and_deadlines[i + 1])
  end
  return holds
end

-- Returns whether any holds are left.
local function drop_hold(key, held)
  redis.call('ZREM', key, held.token, '#' .. held.token, '@' .. held.token, held.stored)
  if tonumber(redis.call('ZINCRBY', key, held.weight, USED)) < 0 then
    return true
  end
  redis.call('DEL', key)
  return false
end

local function latest_deadline(key)
  return redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]
end

-- Dead holds may be left, but then so is a live one.
function as_zset.open(key)
  if not redis.call('ZSCORE', key, USED) then
    return nil
  end
  local most = removals_allowed()
  local dead = redis.call('ZRANGEBYSCORE', key, 1, int(now_ms()), 'WITHSCORES', 'LIMIT', 0, most)
  if dead[2 * most] and tonumber(latest_deadline(key)) <= now_ms() then
    delete_large(key)
    return FREE
  end
  count_removals(#dead / 2)
  for _, held in ipairs(read_holds(key, dead)) do
    if not drop_hold(key, held) then
      return FREE
    end
  end
  return { layout = as_zset, key = key }
end

-- Up to `most` holds. When there are more, the window moves with the clock,
-- so that repeated calls come to see them all.
function as_zset.holds(lock, most)
  local count = redis.call('ZCOUNT', lock.key, 1, '+inf')
  local first = (count > most and now_us() % (count - most + 1) or 0) - count
  local last = math.min(first + most - 1, -1)
  return read_holds(lock.key, redis.call('ZRANGE', lock.key, first, last, 'WITHSCORES'))
end

-- In the order of their fences, which a renewal does not change.
function as_zset.page(lock, size, cursor)
  local found, next_cursor = score_page(lock.key, cursor or '(0', '-inf', 2 * size + 2)
  local holds = {}
  for i = 1, #found, 2 do
    local hold = parse_stored(found[i])
    if hold then
      hold.left = redis.call('ZSCORE', lock.key, hold.token) - now_ms()
      holds[#holds + 1] = hold
    end
  end
  return holds, next_cursor
end

function as_zset.find(lock, token)
  local deadline = redis.call('ZSCORE', lock.key, token)
  local held = deadline and read_hold(lock.key, token, deadline) or nil
  if held and held.left <= 0 then
    drop_hold(lock.key, held)
    return nil
  end
  return held
end

local function soonest_hold(lock)
  return read_holds(lock.key, redis.call('ZRANGEBYSCORE', lock.key, 1, '+inf', 'WITHSCORES', 'LIMIT', 0, 1))[1]
end

-- The second result is the limit in force, if the hold names another. Each hold of a resizable semaphore has its own.
function as_zset.admits(lock, hold)
  local other = soonest_hold(lock)
  if other.kind ~= hold.kind or other.party ~= hold.party then
    return false
  elseif other.limit ~= hold.limit and hold.party ~= 'resizable' then
    return false, other.limit
  end
  return hold.limit == 0 or hold.weight - redis.call('ZSCORE', lock.key, USED) <= hold.limit
end

function as_zset.next_vacancy(lock)
  return math.max(soonest_hold(lock).left, 0)
end

function as_zset.add(key, hold, fence, ttl)
  local index = int(-fence)
  redis.call('ZADD', key, int(now_ms() + ttl), hold.token, index, '#' .. hold.token, index, stored_form(hold, fence))
  redis.call('ZINCRBY', key, -hold.weight, USED)
  keep_for(key, ttl)
end

function as_zset.remove(lock, held)
  if drop_hold(lock.key, held) then
    redis.call('PEXPIRE', lock.key, int(latest_deadline(lock.key) - now_ms()))
  end
end

function as_zset.set_left(lock, held, ttl)
  keep_for(lock.key, ttl)
  redis.call('ZADD', lock.key, int(now_ms() + ttl), held.token)
end

function as_zset.set_fence(lock, held, fence)
  drop_hold(lock.key, held)
  as_zset.add(lock.key, held, fence, held.left)
end

return as_zset
