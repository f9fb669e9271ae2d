-- probe: takes a lock that nobody else has and frees it, so that a server which would refuse a grant refuses this.
--   keys     lock, queue and fence counter, none of which exists
--   args     hold
--   replies  ok

function steps.probe(keys, text)
  local hold = parse_hold(text)
  grant(keys, open(keys.lock), hold, 1000, 1)
  give_up(keys, hold.token, false)
  redis.call('DEL', keys.counter)
  return 'ok'
end
