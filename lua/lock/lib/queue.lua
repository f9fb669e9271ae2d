-- The queue of one lock: a sorted set with two members for each waiter.
--   member                                                                score
--   <id> <deadline, ms> <stamp> <service> <channel> <fence count> <hold>  place
--   <id>                                                                  -place
-- The second finds the first. A place is (1000 - priority) * 2^40 + arrival,
-- or, for service "wake", a time in microseconds that the waiter chose.
-- A waiter that asks to be first gets the place just ahead of the head.
--
-- A client can reserve places for waiters that will join later. The last place
-- that is reserved at a priority is kept as a mark, below the waiters' members:
--   reserved:<priority>                                                   -(2^52 + place)
--   reserved                                                              -(2^52 + when they all end, ms)

local PRIORITY_BAND = 2 ^ 40
local MARKS = 2 ^ 52

local function parse_waiter(member, place)
  local id, deadline, stamp, service, channel, count, hold =
    string.match(member, '^(%S+) (%d+) (%d+) (%S+) (%S+) (%d+) (.*)$')
  return {
    member = member, place = place and tonumber(place), id = id, left = deadline - now_ms(),
    stamp = stamp, service = service, channel = channel, fence_count = tonumber(count), hold = parse_hold(hold),
  }
end

local function find_waiter(queue, id)
  local index = redis.call('ZSCORE', queue, id)
  if not index then
    return nil
  end
  local place = int(-index)
  for _, member in ipairs(redis.call('ZRANGEBYSCORE', queue, place, place)) do
    if string.sub(member, 1, #id + 1) == id .. ' ' then
      return parse_waiter(member, place)
    end
  end
end

local function remove_waiter(queue, waiter)
  redis.call('ZREM', queue, waiter.id, waiter.member)
end

local function leave_queue(queue, id)
  local waiter = find_waiter(queue, id)
  if waiter then
    remove_waiter(queue, waiter)
  end
end

-- The first live waiter behind `place`. Dead ones on the way are removed,
-- but if there are too many for this call, it gives one that is dead.
local function waiter_behind(queue, place)
  for allowed = removals_allowed(), 0, -1 do
    local found = redis.call('ZRANGEBYSCORE', queue, '(' .. int(place), '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
    local waiter = found[1] and parse_waiter(found[1], found[2])
    if not waiter or waiter.left > 0 or allowed == 0 then
      return waiter
    end
    count_removals(1)
    remove_waiter(queue, waiter)
  end
end

local function last_place(queue, priority)
  local band = (1000 - priority) * PRIORITY_BAND
  local last = redis.call('ZREVRANGEBYSCORE', queue, '(' .. int(band + PRIORITY_BAND), int(band), 'WITHSCORES', 'LIMIT', 0, 1)
  local mark = redis.call('ZSCORE', queue, 'reserved:' .. priority)
  return math.max(last[2] or band, mark and -mark - MARKS or 0) + 1
end

-- Returns the first of `count` places at the end of a priority's waiters.
local function reserve_places(queue, priority, count)
  local first = last_place(queue, priority)
  redis.call('ZADD', queue, int(-MARKS - (first + count - 1)), 'reserved:' .. priority)
  return first
end

local function keep_reservations(queue, lease, is_new)
  local score, before = -MARKS - now_ms() - lease, tonumber(redis.call('ZSCORE', queue, 'reserved'))
  if before and score < before or not before and is_new then
    redis.call('ZADD', queue, int(score), 'reserved')
  end
  keep_for(queue, lease)
end

-- A waiter that has left may have set a later expiry, which must not keep the marks of a dead client.
local function expire_with_reservations(queue)
  local score = redis.call('ZSCORE', queue, 'reserved')
  if score and redis.call('ZCOUNT', queue, 1, '+inf') == 0 then
    redis.call('PEXPIRE', queue, int(-score - MARKS - now_ms()))
  end
end

local function drop_reservations(queue)
  local marks = redis.call('ZRANGEBYSCORE', queue, int(-MARKS - 2001 * PRIORITY_BAND), int(-MARKS))
  if marks[1] then
    redis.call('ZREM', queue, unpack(marks))
  end
end

local function new_place(queue, terms)
  if terms.place then
    return terms.place
  elseif not terms.first then
    return last_place(queue, terms.order)
  end
  local head = redis.call('ZRANGEBYSCORE', queue, 1, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
  return head[2] and math.max(head[2] - 1, 1) or last_place(queue, 0)
end

-- Whether a newcomer's place would be ahead of `waiter`.
local function outranks(terms, waiter)
  if terms.place then
    return terms.place < waiter.place
  end
  return terms.service == 'grant' and (terms.first or (1001 - terms.order) * PRIORITY_BAND <= waiter.place)
end

-- Adds a waiter, or refreshes it where it stands. Returns how many are ahead.
local function stand_in_queue(queue, id, hold, terms)
  local old = find_waiter(queue, id)
  local place = old and old.place or new_place(queue, terms)
  local channel = DELIVERY == 'plain' and 'plain' or 'shard'
  local member = table.concat({ id, int(now_ms() + terms.lease), terms.stamp, terms.service, channel, terms.fence_count, hold.text }, ' ')
  redis.call('ZADD', queue, int(place), member, int(-place), id)
  if old then
    if old.member ~= member then
      redis.call('ZREM', queue, old.member)
    end
    -- Each waiter clears the dead behind it, so they cannot pile up under a long hold.
    waiter_behind(queue, place)
  end
  keep_for(queue, terms.lease)
  return redis.call('ZCOUNT', queue, 1, '(' .. int(place))
end

-- On Redlock each attempt has a token of its own, <id>.<attempt>.
local function waiter_id(token)
  return string.match(token, '^[^.]*')
end
