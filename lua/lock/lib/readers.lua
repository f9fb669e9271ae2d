-- A reader that has an owner asks with the party "@<owner>". It is stored without
-- one, so that it shares with every other reader, and the lock gets one more member:
--   @<token>   -(2^33 + the first 48 bits of the owner's SHA-1)
-- That only lets the owner pass the queue, so a collision does no harm.

local OWN_READS_CHECKED = 16

-- The hold that is to be stored for a request. If the owner has the write side, which
-- is a reentrant lock, it is a re-entry into that. Otherwise `reader` is its index.
local function resolve_reader(hold, lock)
  local owner = hold.kind == 'read' and string.match(hold.party, '^@(.*)$')
  if not owner then
    return hold
  end
  local rest = string.match(hold.text, '^%S+ %S+ %S+( .*)$')
  if lock.owner == owner then
    return parse_hold(hold.token .. ' reentrant ' .. owner .. rest)
  end
  local sum = redis.sha1hex(owner)
  hold = parse_hold(hold.token .. ' read -' .. rest)
  hold.reader = int(-(2 ^ 33 + tonumber(string.sub(sum, 1, 6), 16) * 2 ^ 24 + tonumber(string.sub(sum, 7, 12), 16)))
  return hold
end

-- Whether the owner of `hold` is reading already.
local function is_reading(key, hold)
  local index = hold.reader
  for _, member in ipairs(index and redis.call('ZRANGEBYSCORE', key, index, index, 'LIMIT', 0, OWN_READS_CHECKED) or {}) do
    if tonumber(redis.call('ZSCORE', key, string.sub(member, 2)) or 0) > now_ms() then
      return true
    end
    -- This hold is dead. Without its member, the next look reaches the owner's other reads.
    redis.call('ZREM', key, member)
  end
  return false
end
