-- get_or_claim: gives a record, or takes its lock and claims the work of making it. It comes in batches: see
-- recipes/lib/run.lua. It ignores the lock's queue, since a newcomer to such a lock goes ahead of all who wait.
--   name     "get_or_claim", or "claim_as_holder" for steps whose ttl is 0
--   keys     lock, record, fence counter
--   args     hold,
--            ttl (ms), or 0 to claim only if the hold's token has the lock already,
--            and then those of the recipe
--   replies  <fence>     the token has the lock and the claim, now or already
--            the list of the recipe's found(i)
--            postponed <ms until the grace ends>
-- The recipe says what its records are. It provides claim_new(i), which claims a record that does not exist, and the
-- functions that in_use.lua names.

-- Most batches are of new keys alone. One command shows that, and their fences are then issued together.
local issued = ARGV[2] == 'get_or_claim' and is_clear(1, 2 * count) and issue_fences(count, 0, 3, false, true)
local replies, has_list, taken, step_in_use = {}, false, {}, nil
for i = 1, count do
  local ok, reply
  -- A key may come twice in one batch.
  if issued and not taken[KEYS[i]] then
    taken[KEYS[i]] = true
    ok, reply = pcall(take, i, issued[i], claim_new)
  else
    step_in_use = step_in_use or load_step_in_use()
    ok, reply = pcall(step_in_use, i)
    has_list = has_list or ok and type(reply) == 'table'
  end
  replies[i] = ok and reply or error_line(reply)
end
if copies then
  copies.follow_lock(count, 0, 3, fences, 0)
end
index_records()
return has_list and replies or table.concat(replies, '\n')
