-- invalidate: removes every version of a cached key, and keeps a load that is under way from storing.
--   keys     lock, record
--   args     delivery, channel, bytes of the prefix,
--            and perhaps a token: then it only keeps that token's load from storing
--   replies  ok

local only_token = ARGV[4]
-- A full server accepts a first write that may free memory, and then lets the rest through.
if only_token then
  redis.call('HDEL', KEYS[2], '')
else
  redis.call('DEL', KEYS[2])
  -- A repeat must write too, or WAIT would have nothing to confirm.
  redis.call('HSET', KEYS[2], 'failed', INTACT)
  redis.call('DEL', KEYS[2])
  recall_copies(KEYS[1], ARGV[3])
end

-- The mark is the hold's label, so it lasts exactly as long as the load.
local held = redis.pcall('GET', KEYS[1])
local hold = type(held) == 'string' and not is_overtaken(held) and parse_stored(held)
-- planted fault overtaken-load-stores: hold = nil
if hold and (not only_token or hold.token == only_token) then
  redis.call('SET', KEYS[1], held .. OVERTAKEN, 'XX', 'KEEPTTL')
  -- The lock's copy lacks the mark.
  if copies then
    copies.forget(KEYS[1])
  end
  announce(ARGV[1], ARGV[2])
end
return 'ok'
