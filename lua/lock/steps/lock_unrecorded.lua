-- lock_unrecorded: tries a recipe's mutex once, and only if the recipe has no record.
-- It ignores the queue, since a newcomer to such a lock goes ahead of all who wait.
--   keys     lock, record, fence counter
--   args     hold, ttl (ms)
--   replies  granted <fence> 1
--            busy -1 0 ours
--            postponed <ms until the grace ends>

function steps.lock_unrecorded(keys, text, ttl)
  if grace_left() then
    return postponed()
  end
  local hold, lock, record = parse_hold(text), open(keys.lock), keys.queue
  local held = find(lock, hold.token)
  if held then
    extend(lock, held, tonumber(ttl))
    return string.format('granted %d 1', held.fence)
  elseif lock ~= FREE or redis.call('TYPE', record).ok ~= 'none' then
    return 'busy -1 0 ours'
  end
  return string.format('granted %d 1', (grant(keys, lock, hold, tonumber(ttl), 1)))
end
