-- unlock: release, for a mutex.
--   replies  ok, if the token holds and the lock has no queue

-- Deletes the first `freed` of `keys`. If that is refused, the whole run is left to the general step.
local function delete_freed(keys, freed, count, replies, done)
  if freed > 0 and type(redis.pcall('DEL', unpack(keys, 1, freed))) ~= 'number' then
    for i = 1, count do
      replies[done + i] = false
    end
  end
end

local function shortcut_unlock(count, k, a, replies, done)
  local no_queues = redis.pcall('EXISTS', unpack(KEYS, k + count + 1, k + 2 * count)) == 0
  if no_queues or count > 1 then
    -- Each value, once it has been read, makes room for a key to delete.
    local found, freed = redis.pcall('MGET', unpack(KEYS, k + 1, k + count)), 0
    for i = 1, count do
      if is_held_by(found[i], ARGV[a + i]) and (no_queues or redis.pcall('EXISTS', KEYS[k + count + i]) == 0) then
        freed = freed + 1
        found[freed], replies[done + i] = KEYS[k + i], 'ok'
      end
    end
    delete_freed(found, freed, count, replies, done)
  end
end
