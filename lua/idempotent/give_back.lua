-- give_back: removes a token's claim, since its work never began or had no effect. The claim of work that was run again
-- stays, since the earlier run may have had an effect. The lock is released afterwards, in the ordinary way.
--   keys     lock (only to route the call), record
--   args     token, and 1 if a copy of the token's get_or_claim may still arrive, or else 0
--   replies  ok

local FREED_FOR_MS, MAX_TOKEN_BYTES = 300000, 1024
local record, token = KEYS[2], ARGV[1] .. ' '

expand(record)
-- A replica refuses this write, which changes nothing, and a full server then lets the rest through.
touch(record)
local head, freed = unpack(redis.call('HMGET', record, 'head', 'freed'))
if is_claim(head) and redis.call('HGET', record, 'body') == token then
  redis.call('DEL', record)
  head = false
end
if ARGV[2] == '1' then
  freed = string.sub((freed or '') .. token, -MAX_TOKEN_BYTES)
end
if freed and (not head or is_claim(head)) then
  redis.call('HSET', record, 'freed', freed)
  if not head then
    redis.call('PEXPIRE', record, FREED_FOR_MS)
  end
end
return 'ok'
