-- Step `i` of get_or_claim.lua, where its keys may be in use or the server may be in its grace. The recipe provides:
--   claim_for(i, token, held)   the function that writes the token's claim, or nil if the record stands in its way
--   displaces(i, held)          whether the step takes the lock from the holder that has this stored hold
--   found(i, max_bytes)         the reply of a step that claims nothing

-- A larger body takes a read of its own, on a connection where it cannot delay a renewal.
local MAX_BODY_BYTES = 16384

return function(i)
  if grace_left() then
    return postponed()
  end
  local lock, ttl, token = KEYS[i], tonumber(ARGV[3 + count + i]), string.match(ARGV[3 + i], '^%S+')
  local held = redis.pcall('GET', lock)
  local claim = claim_for(i, token, held)
  if claim and is_held_by(held, token) then
    claim(i)
    if ttl > 0 then
      keep_for(lock, ttl)
      fences[i] = string.sub(held, 5, 20)
    end
    return string.sub(held, 5, 20)
  elseif claim and ttl > 0 and (not held or type(held) == 'string' and displaces(i, held)) then
    local fence = reserve_fences({ lock = lock, counter = KEYS[2 * count + i] }, nil, 1)
    return take(i, string.format('%016d', fence), claim)
  end
  return found(i, MAX_BODY_BYTES)
end
