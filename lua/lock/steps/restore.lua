-- restore: gives a Redlock master a copy of a hold that a majority has just
-- confirmed. It passes the queue, since its client holds the lock already.
--   keys     lock, queue, fence counter
--   args     hold, ttl (ms), "<fence> <last reserved fence> <run id>"
--   replies  ok     this master has the hold, now or already
--            gone   another hold is in the way, or the server has another run id

function steps.restore(keys, text, ttl, terms)
  local fence, last, run_id = string.match(terms, '^(%d+) (%d+) (%x+)$')
  local lock = open(keys.lock)
  local hold = resolve_reader(parse_hold(text), lock)
  local info = redis.pcall('INFO', 'server')
  if find(lock, hold.token) then
    return 'ok'
  elseif not admits(lock, hold) or type(info) ~= 'string' or not string.find(info, 'run_id:' .. run_id, 1, true) then
    return 'gone'
  end
  raise_counter(keys, last)
  layout_of(hold).add(keys.lock, hold, tonumber(fence), tonumber(ttl))
  index_reader(keys.lock, hold)
  leave_queue(keys.queue, waiter_id(hold.token))
  return 'ok'
end
