-- store_and_release: stores the outcome of work that was claimed, and wakes those who wait for it. It comes in batches:
-- see recipes/lib/run.lua.
--   name     "store", or "store_and_release" to free the lock as well. The lock is not handed over, since those who wait for
--            it only want the record.
--   keys     lock, record
--   args     "rl1 <fence, 16 digits> <token> ", and then those of the recipe
--   replies  released   it is stored, and the lock is free
--            ok         it is stored, now or already
--            gone       the recipe has refused it
-- The recipe provides store(i, held, is_own, releases), which says whether the outcome is stored. `held` is the value of the
-- lock, `is_own` says whether that is the worker's, and `releases` whether this step is about to free it.

local locks, may_release = redis.pcall('MGET', unpack(KEYS, 1, count)), ARGV[2] == 'store_and_release'
local replies, freed = {}, {}
for i = 1, count do
  local held = locks[i] or redis.pcall('GET', KEYS[i])
  local is_own = type(held) == 'string' and string.find(held, ARGV[3 + i], 1, true) == 1
  local ok, is_stored = pcall(store, i, held, is_own, is_own and may_release)
  if not ok then
    replies[i] = error_line(is_stored)
  elseif is_stored and is_own and may_release then
    freed[#freed + 1], replies[i] = KEYS[i], 'released'
  else
    replies[i] = is_stored and 'ok' or 'gone'
  end
end
if freed[1] then
  redis.call('DEL', unpack(freed))
  if copies then
    copies.forget_mutexes(freed)
  end
end
index_records()
return table.concat(replies, '\n')
