-- force_release: ends every hold on a lock, provided that `token` is still one
-- of them, so that running it twice cannot evict the next holder.
--   keys     lock, queue, fence counter
--   args     token
--   replies  ok | gone
--            postponed <ms until the grace ends>, since until then the holder would put its hold back

function steps.force_release(keys, token)
  if grace_left() then
    return postponed()
  end
  local lock = open(keys.lock)
  local held = find(lock, token)
  if not held then
    return 'gone'
  end
  clear(lock)
  tell_redisson_of_end(keys, held)
  -- A client that retains the lock must stop handing it out.
  tell_monitors(keys, false)
  serve(keys, FREE)
  expire_with_reservations(keys.queue)
  return 'ok'
end

-- force_release_redisson: the same for a lock that Java holds.
--   keys     lock, queue, fence counter
--   args     one of its owners
--   replies  ok | gone

function steps.force_release_redisson(keys, owner)
  if not redisson_owners(keys.lock, open(keys.lock))[owner] then
    return 'gone'
  end
  redis.call('DEL', keys.lock)
  wake_redisson(keys.lock)
  serve(keys, FREE)
  return 'ok'
end
