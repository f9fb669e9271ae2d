-- Step `i` of get_or_claim.lua, where its keys may be in use or the server may be in its grace.

-- A larger body takes a read of its own, on a connection where it cannot delay a renewal.
local MAX_BODY_BYTES = 16384

-- The body of the claim that `token` may write, or nil if the record stands in its way.
local function body_of_claim(record, token, claim, replaces)
  local head = redis.call('HGET', record, 'head')
  if names_token(record, 'freed', token) then
    return nil
  elseif not head then
    return token .. ' '
  elseif head == claim and names_token(record, 'body', token) then
    return redis.call('HGET', record, 'body')
  elseif head == replaces then
    return token .. ' again '
  end
end

return function(i)
  if grace_left() then
    return postponed()
  end
  local lock, record, ttl = KEYS[i], KEYS[count + i], tonumber(ARGV[3 + count + i])
  local token = string.match(ARGV[3 + i], '^%S+')
  drop_if_due(record)
  local held = redis.pcall('GET', lock)
  local body = body_of_claim(record, token, ARGV[3 + 2 * count + i], ARGV[3 + 4 * count + i])
  if body and is_held_by(held, token) then
    drop_expiry_of_marks(record)
    write_claim(i, body)
    if ttl > 0 then
      keep_for(lock, ttl)
      fences[i] = string.sub(held, 5, 20)
    end
    return string.sub(held, 5, 20)
  elseif body and not held and ttl > 0 then
    local fence = reserve_fences({ lock = lock, counter = KEYS[2 * count + i] }, nil, 1)
    drop_expiry_of_marks(record)
    return take(i, string.format('%016d', fence), body)
  end
  return snapshot(lock, record, MAX_BODY_BYTES)
end
