-- Grants the lock: to a caller, or straight to those at the head of the queue.

-- More would hold up the server; the next in line is woken to carry on.
local GRANTS_PER_STEP = 16
-- Once the steps of one call have made so many between them, each makes one at most.
local grants_left = 32

-- How far into the queue an owner's other waiters are looked for.
local WAITERS_SEARCHED = 64

-- Called just before `hold` is granted. If that makes it an owner, the same owner's
-- other waiters may re-enter from wherever they stand, so they are told to ask.
local function wake_same_owner(keys, lock, hold)
  if lock.owner or hold.kind ~= 'reentrant' and hold.kind ~= 'redisson' then
    return
  end
  local entries = redis.call('ZRANGEBYSCORE', keys.queue, 1, '+inf', 'LIMIT', 0, WAITERS_SEARCHED)
  for _, member in ipairs(entries) do
    local waiter = string.find(member, ' ' .. hold.party .. ' ', 1, true) and parse_waiter(member)
    local is_peer = waiter and waiter.hold.kind == 'reentrant' and waiter.hold.party == hold.party
    if is_peer and waiter.left > 0 and waiter.id ~= waiter_id(hold.token) then
      wake(keys, waiter)
    end
  end
end

-- Returns the fence and how many numbers, from it on, are the holder's to use.
local function grant(keys, lock, hold, ttl, count, proposed)
  local fence = lock.fence -- set only for a re-entry, which keeps it
  if fence then
    count = 1
  else
    fence, count = reserve_fences(keys, proposed, count)
  end
  layout_of(hold).add(keys.lock, with_liveness(keys, hold), fence, ttl)
  return fence, count
end

-- Serves waiters in order while they fit, stopping at `caller`. During a grace it serves nobody.
-- `lock` may be nil if it has yet to be read. Returns the lock as it then is, or
-- nil likewise, and for a caller the first waiter left, if any.
local function serve(keys, lock, caller)
  for served = 0, GRANTS_PER_STEP do
    local head = waiter_behind(keys.queue, 0)
    if not head or head.id == caller or head.left <= 0 or grace_left() then
      return lock, head
    end
    lock = lock or open(keys.lock)
    if not admits(lock, head.hold) then
      return lock, head
    elseif head.service == 'wake' or served == GRANTS_PER_STEP or served > 0 and grants_left <= 0 then
      wake(keys, head)
      return lock, head
    end
    grants_left = grants_left - 1
    wake_same_owner(keys, lock, head.hold)
    -- The grant ends when the entry would have, so a dead waiter costs no more
    -- than its entry, and a live one can count from the request that set it.
    local fence, count = grant(keys, lock, head.hold, head.left, head.fence_count)
    remove_waiter(keys.queue, head)
    tell(keys, head, string.format('grant %s %d %d %s', head.id, fence, count, head.stamp))
    if is_solitary(head.hold) and not caller then
      return nil -- nobody else can fit, and the message goes out only when the call ends
    end
    lock = nil
  end
end
