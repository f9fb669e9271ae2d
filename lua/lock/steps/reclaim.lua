-- reclaim: renews a hold, and during the grace of a new run puts it back if it is missing. After the grace a missing
-- hold stays lost, even if the lock is free, since another may have held it meanwhile.
--
-- A snapshot may have brought back holds that ended long ago. Of two holds that conflict, the one with the smaller
-- fence is such a hold, and so is one with the same fence, which a transfer has replaced. Holds that could share the
-- lock are never displaced, since their fences do not tell which are alive: a semaphore may be over its limit until
-- the dead ones expire.
--   keys     lock, queue, fence counter
--   args     hold, ttl (ms), "<fence> <last reserved fence>"
--   replies  ok     the token holds, now or already
--            gone   the grace is over, or a later grant has the lock

local function largest_fence(lock)
  if lock.layout == layouts.zset then
    return -redis.call('ZRANGE', lock.key, 0, 0, 'WITHSCORES')[2]
  end
  return lock.fence or lock.hold.fence
end

local function may_share(lock, hold)
  if lock.layout ~= layout_of(hold) or is_solitary(hold) then
    return false
  elseif lock.owner then
    return lock.owner == hold.party and lock.fence == hold.fence
  end
  local other = lock.layout.holds(lock, 1)[1]
  return other.kind == hold.kind and other.party == hold.party and (other.limit == hold.limit or hold.party == 'resizable')
end

function steps.reclaim(keys, text, ttl, terms)
  local fence, last = string.match(terms, '^(%d+) (%d+)$')
  local lock = open(keys.lock)
  local hold = resolve_reader(parse_hold(text), lock)
  local held = find(lock, hold.token)
  hold.fence, ttl = tonumber(fence), tonumber(ttl)
  if held then
    extend(lock, held, ttl)
    return 'ok'
  end
  -- A write that changes nothing: a replica refuses it instead of saying "gone", and a full server then lets the rest through.
  redis.call('ZREM', keys.queue, '')
  -- planted fault no-reclaim: do return 'gone' end
  if not grace_left() or lock.foreign then
    return 'gone'
  end
  if lock ~= FREE and not may_share(lock, hold) then
    local largest = largest_fence(lock)
    if largest > hold.fence then
      return 'gone'
    elseif largest == hold.fence then
      -- This may be a late copy from before a transfer, so the lease that the new token counts on is kept.
      ttl = math.max(ttl, redis.call('PTTL', keys.lock))
    end
    clear(lock)
  end
  raise_counter(keys, last)
  layout_of(hold).add(keys.lock, hold, hold.fence, ttl)
  index_reader(keys.lock, hold)
  leave_queue(keys.queue, hold.token)
  return 'ok'
end
