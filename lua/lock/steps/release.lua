-- release: gives up whatever a token has, hold or place, and serves the queue.
-- undo: the same, but keeps the place; for a Redlock attempt that fell short.
--   keys     lock, queue, fence counter
--   args     token
--   replies  ok     the token held the lock, or the server is in its grace, so that nobody else has had it
--            gone   it did not

local function give_up(keys, token, keeps_place)
  local lock = open(keys.lock)
  local held = find(lock, token)
  if held then
    lock.layout.remove(lock, held)
    tell_redisson_of_end(keys, held)
    lock = is_solitary(held) and FREE or nil
  else
    -- A write that changes nothing: a replica refuses it instead of saying
    -- "gone", and after it a full server lets the hand-over through.
    redis.call('ZREM', keys.queue, '')
    if not keeps_place then
      leave_queue(keys.queue, waiter_id(token))
    end
  end
  serve(keys, lock, keeps_place and waiter_id(token) or nil)
  expire_with_reservations(keys.queue)
  return (held or grace_left()) and 'ok' or 'gone'
end

function steps.release(keys, token)
  return give_up(keys, token, false)
end

function steps.undo(keys, token)
  return give_up(keys, token, true)
end
