-- acquire: takes the lock, or a place in its queue. Running it again with the
-- same token finds the same grant, or refreshes the same place.
--   keys     lock, queue, fence counter
--   args     hold, ttl (ms), terms
--   terms    <fence count> <proposed fence> <service> <waiter lease, ms> <stamp> <order>
--            fence count: how many fences to reserve
--            service: "none" (do not queue), "poll" (the same, for a caller that waits for a
--              Redisson lock), "grant" (hand over) or "wake" (only tell)
--            stamp: echoed by a grant message
--            order: the priority, "first" to go ahead of all, or "@" and the place
--   replies  granted <fence> <fence count>
--            busy <ms until an expiry may help, or -1> <waiters ahead> <ours|foreign>
--              For "poll" the count is of the other clients that wait, and the owner follows if redlatch holds the lock.
--            conflict <limit in force>
--            postponed <ms until the grace ends>

local function parse_terms(text)
  local count, proposed, service, lease, stamp, order = string.match(text, '^(%d+) (%d+) (%a+) (%d+) (%d+) (%S+)$')
  return {
    fence_count = tonumber(count), proposed = tonumber(proposed), service = service,
    lease = tonumber(lease), stamp = stamp, order = tonumber(order), first = order == 'first',
    place = tonumber(string.match(order, '^@(%d+)$') or ''),
  }
end

local function busy(keys, lock, head, id, hold, terms)
  local ahead = 0
  if terms.service == 'none' or terms.service == 'poll' then
    -- A write that changes nothing, so that a replica refuses instead of saying "busy".
    redis.call('ZREM', keys.queue, '')
  else
    ahead = stand_in_queue(keys.queue, id, hold, terms)
  end
  if ahead == 0 and (lock.foreign or lock.layout) then
    tell_monitors(keys, terms.service ~= 'none')
  end
  local retry = -1
  if lock.foreign then
    retry = redis.call('PTTL', keys.lock)
  elseif lock.layout then
    if ahead == 0 then
      cut_disconnected(keys, lock)
    end
    retry = lock.layout.next_vacancy(lock)
  end
  if head and head.id ~= id and not lock.foreign and (retry < 0 or head.left < retry) then
    retry = math.max(head.left, 0)
  end
  local owner = terms.service == 'poll' and lock.owner and ' ' .. lock.owner or ''
  if terms.service == 'poll' then
    ahead = math.max(count_on_node(keys.queue) - 1, 0)
  end
  return string.format('busy %d %d %s', retry, ahead, lock.foreign and 'foreign' or 'ours') .. owner
end

function steps.acquire(keys, text, ttl, terms)
  local hold = parse_hold(text)
  local id = waiter_id(hold.token)
  ttl, terms = tonumber(ttl), parse_terms(terms)

  local lock = open(keys.lock)
  local held = find(lock, hold.token)
  if grace_left() then
    -- A token that was granted before this run must not wait as well, or its release would hand the lock back to it.
    if terms.service == 'grant' and not held then
      stand_in_queue(keys.queue, id, resolve_reader(hold, FREE), terms)
    end
    refuse_on_replica(keys.queue)
    return postponed()
  elseif held then
    extend(lock, held, ttl)
    index_reader(keys.lock, resolve_reader(hold, lock))
    return string.format('granted %d 1', held.fence)
  end

  local head
  lock, head = serve(keys, lock, id)
  lock = lock or open(keys.lock)
  hold = resolve_reader(hold, lock)
  local fits, other_limit = admits(lock, hold)
  if other_limit then
    return string.format('conflict %d', other_limit)
  end
  local reenters = fits and (lock.owner or head and is_reading(keys.lock, hold))
  if not (reenters or fits and (not head or head.id == id or outranks(terms, head))) then
    return busy(keys, lock, head, id, hold, terms)
  end
  local java_turn = terms.service == 'poll' and not reenters and java_turn_left(keys)
  if java_turn and java_turn > 0 then
    return string.format('busy %d 0 ours', java_turn)
  end

  if head then
    wake_same_owner(keys, lock, hold)
  end
  local fence, count = grant(keys, lock, hold, ttl, terms.fence_count, terms.proposed)
  index_reader(keys.lock, hold)
  if head then
    leave_queue(keys.queue, id)
    serve(keys)
  end
  return string.format('granted %d %d', fence, count)
end
