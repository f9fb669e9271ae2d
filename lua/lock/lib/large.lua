-- Short commands on keys that may have very many members.

-- UNLINK frees the key in the background, but may be denied.
local function delete_large(key)
  if type(redis.pcall('UNLINK', key)) ~= 'number' then
    redis.call('DEL', key)
  end
end

-- Reads up to `count` members and their scores, from one score towards another. Also gives where the next page
-- starts, if there may be one. That page repeats the members of the last score.
local function score_page(key, from, to, count)
  -- Some proxies require each command's name to be written out.
  local found = to == '-inf' and redis.call('ZREVRANGEBYSCORE', key, from, to, 'WITHSCORES', 'LIMIT', 0, count)
    or redis.call('ZRANGEBYSCORE', key, from, to, 'WITHSCORES', 'LIMIT', 0, count)
  local last = found[2 * count]
  return found, last and (last == found[2] and '(' or '') .. last
end
