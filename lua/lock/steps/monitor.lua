-- monitor: says whether anybody waits for the lock. If nobody does, the holder
-- will be sent "wanted <token>" when that changes.
--   keys     lock, queue, fence counter
--   args     token; for how long (ms), or 0 to stop; 1 if the holder retains the lock
--   replies  wanted    somebody waits
--            quiet     nobody does, and the holder had a monitor
--            began     the same, but it had none: this is its first, or it has been told
--            gone      the token does not hold, or has asked to stop

function steps.monitor(keys, token, lease, retains)
  local had_one = redis.call('ZREM', keys.queue, MONITOR .. token) == 1
  local rival = waiter_behind(keys.queue, 0)
  -- On Redlock a holder may still stand in the queue of a master that refused it.
  if rival and rival.id == waiter_id(token) then
    rival = waiter_behind(keys.queue, rival.place)
  end
  local is_wanted = rival and rival.left > 0
  -- One step tells only so many monitors, so this holder may not have heard.
  if is_wanted then
    tell_monitors(keys, true)
  end
  local held = lease ~= '0' and find(open(keys.lock), token)
  if not held then
    return 'gone'
  elseif is_wanted or held.kind == 'redisson' and java_is_listening(keys) then
    return 'wanted'
  end
  add_monitor(keys.queue, token, retains == '1', tonumber(lease))
  return had_one and 'quiet' or 'began'
end
