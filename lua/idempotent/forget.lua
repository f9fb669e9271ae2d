-- forget: removes the record of a submission. The caller holds its lock,
-- so that a late copy of this cannot remove the record of a later run.
--   keys     lock, record
--   args     token, fence
--   replies  ok
--            gone   the caller has lost the lock

-- A late copy of an acquire can give a token a second grant, so the fence counts too.
local value = redis.pcall('GET', KEYS[1])
local held = type(value) == 'string' and parse_stored(value)
if not (held and held.token == ARGV[1] and held.fence == tonumber(ARGV[2])) then
  return 'gone'
end
redis.call('DEL', KEYS[2])
-- A repeat must write too, or WAIT would have nothing to confirm.
keep_for(KEYS[1], 1)
return 'ok'
