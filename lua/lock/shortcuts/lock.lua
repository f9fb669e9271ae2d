-- lock: acquire, for a mutex that reserves one fence and has no watch.
--   replies  the fence alone, if the lock is free and has no queue

local function shortcut_lock(count, k, a, replies, done)
  local no_queues = is_clear(k + count + 1, k + 2 * count)
  local fences = issue_fences(count, k, a, true, no_queues)
  for i = 1, fences and count or 0 do
    local fence = (no_queues or redis.pcall('EXISTS', KEYS[k + count + i]) == 0) and fences[i]
    local set = fence
      and redis.pcall('SET', KEYS[k + i], 'rl1 ' .. fence .. ' ' .. ARGV[a + i], 'NX', 'PX', ARGV[a + count + i])
    replies[done + i] = set and set.ok and fence
  end
end
