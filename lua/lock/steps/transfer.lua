-- transfer: replaces a hold with another in one step, keeping its fence. It
-- detaches, resumes, downgrades, and parks a lock for its minimum hold. The old
-- token is dead afterwards, so a late request with it does nothing.
--   keys     lock, queue, fence counter
--   args     old token, new hold, "<ttl, ms>" or "<ttl, ms> <fence>", which " ticket" follows for a resumption, and
--            " release" for a minimum hold
--   replies  ok     the new token holds, now or already; or this is a release and the server is in its grace, so that
--                   nobody else has had the lock
--            gone   neither token holds, or the old one holds under a later fence
--            postponed <ms until the grace ends>, for a ticket: a snapshot may have brought back one that is spent

local function replace(lock, old, new, ttl)
  if lock.layout.replace then
    return lock.layout.replace(lock, old, new, ttl)
  end
  lock.layout.add(lock.key, new, old.fence, ttl)
  lock.layout.remove(lock, old)
end

function steps.transfer(keys, token, text, terms)
  local ttl, fence, purpose = string.match(terms, '^(%d+) ?(%d*) ?(%a*)$')
  if purpose == 'ticket' and grace_left() then
    return postponed()
  end
  local lock = open(keys.lock)
  local new = resolve_reader(parse_hold(text), lock)
  local old, already = find(lock, token), find(lock, new.token)
  if already then
    extend(lock, already, tonumber(ttl))
    return 'ok'
  elseif not old or lock.layout ~= layout_of(new) then
    return purpose == 'release' and grace_left() and 'ok' or 'gone'
  elseif fence ~= '' and old.fence > tonumber(fence) then
    -- The hold has ended, and a late copy of its acquire has given the token a second grant.
    return 'gone'
  end
  keep_for(keys.lock, 1) -- a first write that a full server accepts
  replace(lock, old, with_liveness(keys, new), tonumber(ttl))
  index_reader(keys.lock, new)
  if old.kind == 'redisson' and tonumber(ttl) < old.left then
    wake_redisson(keys.lock)
  end
  leave_queue(keys.queue, waiter_id(token))
  local _, head = serve(keys)
  if head then
    wake(keys, head) -- the expiry that it waits for has changed
  end
  return 'ok'
end
