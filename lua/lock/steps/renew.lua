-- renew: makes a hold last at least `ttl` from now. It never shortens or
-- recreates one, and needs only the lock key, so it works while a slot moves.
--   keys     lock
--   args     token, ttl (ms)
--   replies  ok | gone
--            reclaimable   the hold is missing, but the server is in its grace

function steps.renew(keys, token, ttl)
  local lock = open(keys.lock)
  local held = find(lock, token)
  if not held then
    return grace_left() and 'reclaimable' or 'gone'
  end
  extend(lock, held, tonumber(ttl))
  return 'ok'
end
