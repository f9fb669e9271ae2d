-- The fence counters, as both the shortcuts and the general steps write them. No fence of a name has passed both the counter
-- of its slot and the shared counter.
--
-- The shared counter is the one with the tag 0. Where a call may have names of any slot, a run of shortcuts gives all its names
-- the time as their fence, and writes that to the shared counter alone.

-- Gives the shared counter's key, and its value or false. A node of a cluster has none, and may refuse the read.
local function read_shared_counter(counter)
  if DELIVERY ~= 'plain' then
    return nil, false
  end
  local key = string.match(counter, '^.*{') .. '0}:fence'
  local value = redis.pcall('GET', key)
  return type(value) ~= 'table' and key or nil, type(value) == 'string' and value
end

-- Redlock clients propose a fence so that all masters issue the same one. One
-- further ahead than this comes from a bad clock.
local PROPOSAL_LEAD_US = 100000

-- Gives the server's reply, which may be an error. `before` is what the counter held. It lasts for an hour, or for good on a
-- server that evicts. Where memory is limited the cache makes no new counters, since a flood of misses would leave one in
-- every slot. Its fences then come from the clock alone.
local function set_counter(counter, value, before, lock)
  local name_at = MEMORY ~= 'unlimited' and not before and #EVICTION.prefix + 1
  if name_at and string.find(lock, '__redlatch:cache:', name_at, true) == name_at then
    return redis.pcall('SET', counter, value, 'XX') or { ok = 'OK' }
  elseif MEMORY == 'evicts' then
    return redis.pcall('SET', counter, value)
  elseif before and string.sub(before, 1, 9) == string.sub(value, 1, 9) then
    -- Its expiry was set within the last ten seconds, and to set one is slow.
    return redis.pcall('SET', counter, value, 'KEEPTTL')
  end
  return redis.pcall('SET', counter, value, 'PX', '3600000')
end
