-- Short commands on keys that may have very many members.

-- UNLINK frees the key in the background, but may be denied.
local function delete_large(key)
  if type(redis.pcall('UNLINK', key)) ~= 'number' then
    redis.call('DEL', key)
  end
end

-- Reads up to `count` members and their scores with ZRANGEBYSCORE or ZREVRANGEBYSCORE. Also gives
-- where the next page starts, if there may be one. That page repeats the members of the last score.
local function score_page(command, key, from, to, count)
  local found = redis.call(command, key, from, to, 'WITHSCORES', 'LIMIT', 0, count)
  local last = found[2 * count]
  return found, last and (last == found[2] and '(' or '') .. last
end
