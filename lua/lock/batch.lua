-- Goes through the runs of a batch in order.
--
-- A shortcut does an uncontended lock, for a whole run, in few commands and
-- without load_steps, which costs more than the rest of a short call. It has the
-- keys and arguments of the general step that it stands for: those of step i
-- begin at KEYS[k + i] and ARGV[a + i], and are `count` apart. It fills in
-- replies[done + i] where it can. The general step does the rest, and reports any error.

local replies, done, k, a, has_list = {}, 0, 0, 1, false
local steps, collections

-- On a server that evicts, only the shortcuts that lock and unlock a mutex keep the lock's copy.
copies = MEMORY == 'evicts' and load_copies()

while ARGV[a + 1] do
  local name, count = ARGV[a + 1], ARGV[a + 2] == '1' and 1 or tonumber(ARGV[a + 2])
  a = a + 2

  if copies and name ~= 'identify' then
    local missing = copies.missing(k, count, string.sub(name, 1, 4) == 'lock')
    if missing[1] then
      steps = steps or load_steps()
      steps.revive(missing)
    end
  end

  local step, key_count, arg_count = name, 3, 1
  if name == 'lock' then
    step, arg_count = 'acquire', 3
    load_lock()(count, k, a, replies, done)
    if copies then
      copies.follow_lock(count, k, a, replies, done)
    end
  elseif name == 'unlock' then
    step = 'release'
    load_unlock()(count, k, a, replies, done)
    if copies then
      copies.follow_unlock(count, k, replies, done)
    end
  elseif name == 'keep' then
    step, key_count, arg_count = 'renew', 1, 2
    if not copies then
      load_keep()(count, k, a, replies, done)
    end
  elseif name == 'lock_zset' or name == 'lock_hash' then
    step, arg_count = 'acquire', 3
    if not copies then
      collections = collections or load_collections()
      collections.lock(name == 'lock_hash', count, k, a, replies, done)
    end
  elseif name == 'unlock_zset' or name == 'unlock_hash' then
    step = 'release'
    if not copies then
      collections = collections or load_collections()
      collections.unlock(name == 'unlock_hash', count, k, a, replies, done)
    end
  elseif name == 'keep_zset' or name == 'keep_hash' then
    step, key_count, arg_count = 'renew', 1, 2
    if not copies then
      collections = collections or load_collections()
      collections.keep(name == 'keep_hash', count, k, a, replies, done)
    end
  elseif name == 'renew' or name == 'relabel' then
    key_count, arg_count = 1, 2
  elseif name == 'reduce' then
    arg_count = 2
  elseif name == 'acquire' or name == 'transfer' or name == 'store_fence' or name == 'restore'
    or name == 'inspect' or name == 'report' or name == 'monitor' or name == 'reclaim'
  then
    arg_count = 3
  elseif name == 'identify' then
    key_count, arg_count = 0, 0
    replies[done + 1] = identify()
  end

  -- The general step does all that no shortcut did. One that fails does not stop the others.
  for i = 1, count do
    if not replies[done + i] then
      steps = steps or load_steps()
      -- A step's third key is the fence counter, or the counts of waiters.
      local third = KEYS[k + 2 * count + i]
      local keys = { lock = KEYS[k + i], queue = KEYS[k + count + i], counter = third, counts = third }
      local ok, reply = pcall(steps[step], keys, ARGV[a + i], ARGV[a + count + i], ARGV[a + 2 * count + i])
      if not ok then
        reply = 'error ' .. string.gsub(type(reply) == 'table' and reply.err or tostring(reply), '\n', ' ')
      end
      replies[done + i], has_list = reply, has_list or type(reply) == 'table'
    end
  end
  done, k, a = done + count, k + count * key_count, a + count * arg_count
end

-- Redis writes one string, and a client reads it, much faster than a list.
return has_list and replies or done == 1 and replies[1] or table.concat(replies, '\n')
