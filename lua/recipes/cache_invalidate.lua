-- cache_invalidate: removes a value, and keeps a load that is under way from storing.
--   keys     lock, record
--   args     the channel of local copies, the name of the record
--   replies  ok

-- First, because a full server accepts it and then lets the rest through.
redis.call('HDEL', KEYS[2], 'body', 'failed')
-- Not DEL: a repeat must write too, or WAIT would have nothing to confirm.
write_record(KEYS[2], 'rl1 void', '', 1000)

-- The mark is the hold's label, so it lasts exactly as long as the load.
local held = holder_of(KEYS[1])
-- planted fault overtaken-load-stores: held = nil
if held and not is_overtaken(held) then
  redis.call('SET', KEYS[1], held.stored .. OVERTAKEN, 'XX', 'KEEPTTL')
  -- The lock's copy lacks the mark.
  if copies then
    copies.forget(KEYS[1])
  end
end
recall_copies(ARGV[1], ARGV[2])
return 'ok'
