-- The sweep that a client has a server make now and then, whatever keys it uses itself: see index.lua.

local SWEPT_WHEN_IDLE = 256

-- Goes through the next part of a directory, and deletes the copies whose time is up. The field with no name has the cursor.
local function sweep_copies(directory)
  local cursor = redis.call('HGET', directory, '')
  local page = redis.call('HSCAN', directory, cursor or 0, 'COUNT', SWEPT_WHEN_IDLE)
  for i = 1, #page[2], 2 do
    local lock = page[2][i]
    if lock ~= '' and tonumber(string.match(page[2][i + 1], '^%d*')) <= now_ms() then
      local set = directory .. ':' .. lock
      local last = tonumber(redis.call('ZRANGE', set, -1, -1, 'WITHSCORES')[2] or 0)
      if last > now_ms() then
        redis.call('HSET', directory, lock, int(last))
      else
        redis.call('DEL', set)
        redis.call('HDEL', directory, lock)
      end
    end
  end
  if cursor then
    redis.call('HDEL', directory, '')
  end
  if page[1] ~= '0' then
    redis.call('HSET', directory, '', page[1])
  end
end

local function sweep(index, directory)
  sweep_records(index, SWEPT_WHEN_IDLE)
  if redis.pcall('EXISTS', directory) == 1 then
    sweep_copies(directory)
  end
end
