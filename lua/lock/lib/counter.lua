-- Writes the fence counter of a slot. Gives the server's reply, which may be an error.

local COUNTER_TTL_MS = '3600000'

-- `before` is what the counter held. Where memory is limited the cache makes no new counters, since a flood of misses
-- would leave one in every slot. Its fences then come from the clock alone.
local function set_counter(counter, value, before, lock)
  if MEMORY ~= 'unlimited' and not before and string.find(lock, '__redlatch:cache:', #PREFIX + 1, true) == #PREFIX + 1 then
    return redis.pcall('SET', counter, value, 'XX') or { ok = 'OK' }
  elseif MEMORY == 'evicts' then
    return redis.pcall('SET', counter, value)
  end
  return redis.pcall('SET', counter, value, 'PX', COUNTER_TTL_MS)
end
