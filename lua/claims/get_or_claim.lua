-- get_or_claim: gives a record, or takes its lock and claims the work of making it. It comes in batches: see
-- recipes/lib/run.lua. It ignores the lock's queue, since a newcomer to such a lock goes ahead of all who wait.
--   name     "get_or_claim", or "claim_as_holder" for steps whose ttl is 0
--   keys     lock, record, fence counter
--   args     hold,
--            ttl (ms), or 0 to claim only if the hold's token has the lock already,
--            head of the claim, or nothing to take the lock alone,
--            claim kept for (ms),
--            head of a record that the claim may replace, or nothing
--   replies  <fence>     the token has the lock and the claim, now or already
--            the list of recipes/lib/snapshot.lua
--            postponed <ms until the grace ends>

-- Most batches are of new keys alone. One command shows that, and they then share the clock's time as their fence. This gives
-- that fence and what each counter holds, unless a counter has reached it.
local function fence_for_new_keys()
  local now = ARGV[2] == 'get_or_claim' and GRACE_END == '0' and is_clear(1, 2 * count) and clock_digits()
  local counters = now and redis.pcall('MGET', unpack(KEYS, 2 * count + 1, 3 * count))
  if not counters or counters.err then
    return nil
  end
  for i = 1, count do
    if counters[i] and (#counters[i] ~= 16 or counters[i] >= now) then
      return nil
    end
  end
  return now, counters
end

local fence, counters = fence_for_new_keys()

local function take_new_key(i)
  -- The counter only orders one run of a key after another. Work that has a claim and is never run again needs no
  -- such order, unless it gives its claim back, and give_back.lua then writes the counter.
  if ARGV[3 + 2 * count + i] == '' or ARGV[3 + 4 * count + i] ~= '' then
    local reply = set_counter(KEYS[2 * count + i], fence, counters[i], KEYS[i])
    if reply.err then
      error(reply.err, 0)
    end
  end
  local hold = ARGV[3 + i]
  return take(i, fence, string.sub(hold, 1, (string.find(hold, ' ', 1, true))))
end

local replies, has_list, taken, step_in_use = {}, false, {}, nil
for i = 1, count do
  local ok, reply
  -- A key may come twice in one batch.
  if fence and not taken[KEYS[i]] then
    taken[KEYS[i]] = true
    ok, reply = pcall(take_new_key, i)
  else
    step_in_use = step_in_use or load_step_in_use()
    ok, reply = pcall(step_in_use, i)
  end
  replies[i] = ok and reply or error_line(reply)
  has_list = has_list or type(replies[i]) == 'table'
end
if copies then
  copies.follow_lock(count, 0, 3, fences, 0)
end
index_records()
return has_list and replies or table.concat(replies, '\n')
