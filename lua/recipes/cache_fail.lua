-- cache_fail: notes that a load has failed, and wakes the readers. A value that is there keeps its expiry.
--   keys     lock, record
--   args     delivery, channel, token, fence, how long nobody is to load (ms)
--   replies  ok
--            gone   the loader has lost the lock, or an invalidation overtook it

local held = holder_of(KEYS[1])
if not is_grant(held, ARGV[3], ARGV[4]) or is_overtaken(held) then
  return 'gone'
end
if not has_room_to_cache(0) then
  return 'ok'
end
local head = redis.call('HGET', KEYS[2], 'head')
if not head or head == 'rl1 void' then
  write_record(KEYS[2], 'rl1 void', '', ARGV[5])
end
redis.call('HSET', KEYS[2], 'failed', 'rl1 ' .. int(now_ms() + ARGV[5]))
announce(ARGV[1], ARGV[2])
return 'ok'
