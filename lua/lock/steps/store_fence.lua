-- store_fence: records the fence that a Redlock client chose among its masters'
-- answers. It counts only where the token holds: there, every later grant must
-- come after it.
--   keys     lock, queue (unused), fence counter
--   args     token, fence, last reserved fence
--   replies  ok | gone

function steps.store_fence(keys, token, fence, last)
  local lock = open(keys.lock)
  local held = find(lock, token)
  if not held then
    return 'gone'
  end
  raise_counter(keys, last)
  if tonumber(fence) > held.fence then
    lock.layout.set_fence(lock, held, tonumber(fence))
  end
  return 'ok'
end
