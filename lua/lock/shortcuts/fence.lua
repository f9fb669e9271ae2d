-- The clock and the fences, for the shortcuts. Reading and writing numbers is
-- slow, so both stay strings of 16 digits unless there is a sum to do.

-- The time in microseconds, or nil.
local function clock_digits()
  local time = redis.pcall('TIME')
  local now = time[1] and time[1] .. time[2]
  now = now and #now < 16 and time[1] .. string.sub('00000' .. time[2], -6) or now
  return now and #now == 16 and now or nil
end

-- Whether none of the keys from `first` to `last` exists, and no flag of a grace either: see lib/grace.lua.
local function is_clear(first, last)
  if FLAGS == '1' then
    return redis.pcall('EXISTS', KEYS[#KEYS], unpack(KEYS, first, last)) == 0
  end
  return (last < first or redis.pcall('EXISTS', unpack(KEYS, first, last)) == 0)
    and (FLAGS == '0' or redis.pcall('EXISTS', unpack(KEYS, #KEYS - FLAGS + 1)) == 0)
end

local function is_behind(counter, fence)
  return not counter or #counter == 16 and counter < fence
end

local function are_behind(counters, count, fence)
  for i = 1, count do
    if counters[i] and not is_behind(counters[i], fence) then
      return false
    end
  end
  return true
end

-- Issues to each step of a run one fence, as reserve_fences would. Gives the fences and the time. Gives nil during a
-- grace, or if a counter cannot be read or written. `all_clear` is what is_clear has said of the run's keys.
local function issue_fences(count, k, a, has_terms, all_clear)
  local now = GRACE_END == '0' and (all_clear or count > 1 and is_clear(1, 0)) and clock_digits()
  local counters = k + 2 * count
  -- A list takes a script much longer to read than one value does.
  local found = now and (count == 1 and { redis.pcall('GET', KEYS[counters + 1]) }
    or redis.pcall('MGET', unpack(KEYS, counters + 1, counters + count)))
  if not found or found.err or type(found[1]) == 'table' then
    return nil
  end

  -- Each value, once it has been read, makes room for a fence.
  local shared_key, shared = read_shared_counter(KEYS[counters + 1])
  -- All the names of a call to a cluster are in one slot.
  local only_counter = FLAGS == '1' and shared_key or DELIVERY ~= 'plain' and KEYS[counters + 1]
  local before, only_lock = shared, ''
  if not shared_key then
    before, only_lock = found[1], count == 1 and KEYS[k + 1] or ''
  end
  if only_counter and is_behind(shared, now) and are_behind(found, count, now)
    and set_counter(only_counter, now, before, only_lock).ok
  then
    for i = 1, count do
      found[i] = now
    end
    return found, now
  end

  local issued, lasting = count > 1 and {}, MEMORY == 'evicts' and {}
  for i = 1, count do
    local counter, terms, fence = KEYS[counters + i], has_terms and ARGV[a + 2 * count + i], now
    -- The terms start with "1 ", then the proposed fence: 0, or 16 digits.
    if terms and string.byte(terms, 3) ~= 48 then
      local proposed = string.match(terms, '^1 (%d+)')
      local lead = proposed - now
      fence = lead > 0 and lead <= PROPOSAL_LEAD_US and proposed or now
    end
    local before = issued and issued[counter] or found[i]
    if before and (#before ~= 16 or before >= fence) and (tonumber(before) or 0) >= tonumber(fence) then
      fence = string.format('%016d', before + 1)
    end
    if not is_behind(shared, fence) and (tonumber(shared) or 0) >= tonumber(fence) then
      fence = string.format('%016d', shared + 1)
    end
    if lasting and found[i] then
      lasting[#lasting + 1] = counter
      lasting[#lasting + 1] = fence
    elseif not set_counter(counter, fence, found[i], KEYS[k + i]).ok then
      return nil
    end
    found[i] = fence
    if issued then
      issued[counter] = fence
    end
  end
  if lasting and lasting[1] and not redis.pcall('MSET', unpack(lasting)).ok then
    return nil
  end
  return found, now
end
