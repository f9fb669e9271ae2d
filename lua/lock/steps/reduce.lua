-- reduce: gives back some of a hold's permits, and serves the queue. It never adds any.
--   keys     lock, queue, fence counter
--   args     token, how many permits it keeps
--   replies  ok | gone
--            postponed <ms until the grace ends>, if the hold has yet to be reclaimed

function steps.reduce(keys, token, weight)
  refuse_on_replica(keys.lock)
  local lock = open(keys.lock)
  local held = find(lock, token)
  if held and tonumber(weight) < held.weight then
    local before, after = string.match(held.text, '^(%S+ %S+ %S+ )%d+(.*)$')
    lock.layout.remove(lock, held)
    lock.layout.add(keys.lock, parse_hold(before .. weight .. after), held.fence, held.left)
    serve(keys)
  end
  return held and 'ok' or grace_left() and postponed() or 'gone'
end
