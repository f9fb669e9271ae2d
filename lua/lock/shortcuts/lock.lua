-- lock: acquire, for a mutex that reserves one fence and has no watch.
--   replies  the fence alone, if the lock is free and has no queue
-- It issues the fence that reserve_fences would. Reading and writing numbers is
-- slow, so fences stay strings of 16 digits unless there is a sum to do.

local function shortcut_lock(count, k, a, replies, done, has_terms)
  local no_queues = redis.pcall('EXISTS', unpack(KEYS, k + count + 1, k + 2 * count)) == 0
  local time = (no_queues or count > 1) and redis.pcall('TIME')
  local now = time and time[1] and time[1] .. (#time[2] == 6 and time[2] or string.sub('00000' .. time[2], -6))
  for i = 1, now and #now == 16 and count or 0 do
    if no_queues or redis.pcall('EXISTS', KEYS[k + count + i]) == 0 then
      local fence, counter, terms = now, KEYS[k + 2 * count + i], ARGV[a + 2 * count + i]
      -- The terms start with "1 ", then the proposed fence: 0, or 16 digits.
      if has_terms and string.byte(terms, 3) ~= 48 then
        local proposed = string.match(terms, '^1 (%d+)')
        local lead = proposed - now
        fence = lead > 0 and lead <= PROPOSAL_LEAD_US and proposed or now
      end
      local before = redis.pcall('SET', counter, fence, 'PX', COUNTER_TTL_MS, 'GET')
      if before and (#before ~= 16 or before >= fence) and (tonumber(before) or 0) >= tonumber(fence) then
        fence = string.format('%016d', before + 1)
        redis.call('SET', counter, fence, 'PX', COUNTER_TTL_MS)
      end
      local set = not (before and before.err)
        and redis.pcall('SET', KEYS[k + i], 'rl1 ' .. fence .. ' ' .. ARGV[a + i], 'NX', 'PX', ARGV[a + count + i])
      replies[done + i] = set and set.ok and fence
    end
  end
end
