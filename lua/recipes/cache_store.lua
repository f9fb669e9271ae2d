-- cache_store: stores what a loader loaded, and wakes the readers.
--   keys     lock, record
--   args     delivery, channel, token, fence, "value" or "missing",
--            fresh for (ms), kept for (ms), body,
--            and if it replaces a value: the channel of local copies, the name of the record
--   replies  ok
--            gone   the loader has lost the lock, or an invalidation overtook it

local held = holder_of(KEYS[1])
if not is_grant(held, ARGV[3], ARGV[4]) or is_overtaken(held) then
  return 'gone'
end
if has_room_to_cache(#ARGV[8]) then
  write_record(KEYS[2], string.format('rl1 %s %d', ARGV[5], now_ms() + ARGV[6]), ARGV[8], ARGV[7])
  redis.call('HDEL', KEYS[2], 'failed')
else
  -- The value counts as stored and then evicted, so an older one goes. The second write is for WAIT to confirm.
  redis.call('DEL', KEYS[2])
  keep_for(KEYS[1], 1)
end
announce(ARGV[1], ARGV[2])
if ARGV[9] then
  recall_copies(ARGV[9], ARGV[10])
end
return 'ok'
