-- record: records that the work has run, and wakes the duplicates. It comes in batches: see lib/run.lua.
-- A worker whose lease has just ended may still do so while the lock is free:
-- its effect has happened, and the record is what stops a second.
--   name     "record", or "record_and_release" to free the lock as well. It is not handed over,
--            since those who wait for it only want the record.
--   keys     lock, record
--   args     "rl1 <fence, 16 digits> <token> ", head, kept for (ms), body
--            With an empty head it only finds out whether the server takes writes.
--   replies  released   it is recorded, and the lock is free
--            ok         it is recorded, now or already
--            gone       another worker has taken over, or another result is recorded

local count, has_written = STEP_COUNT, false
local locks, may_release = redis.pcall('MGET', unpack(KEYS, 1, count)), ARGV[2] == 'record_and_release'
local freed = {}

local function record(i, lock, key, grant, head, ttl, body)
  -- A full server lets a script through if its first write frees memory. A small
  -- record takes that way, since the work would run again without it.
  if #body <= 1024 and not has_written then
    redis.call('HDEL', key, '')
    has_written = true
  end
  if head == '' then
    return 'ok'
  end

  local held = locks[i] or redis.pcall('GET', lock)
  local is_own = type(held) == 'string' and string.find(held, grant, 1, true) == 1
  -- Only a first try may release. Its worker found no record once it had the lock, and nobody else can have made one since.
  local earlier = not (is_own and may_release) and redis.call('HGET', key, 'head')
  if earlier then
    touch(key, 'head', earlier)
    return earlier == head and 'ok' or 'gone'
  elseif not is_own and type(held) == 'string' and parse_stored(held) and string.sub(held, 5, 20) > string.sub(grant, 5, 20) then
    -- A hold with a smaller fence is an earlier worker's, which a snapshot has brought back.
    return 'gone'
  end
  -- planted fault record-expires-at-once: ttl = 1
  write_expiring(key, ttl, 'head', head, 'body', body)
  announce(DELIVERY, key)
  if is_own and may_release then
    freed[#freed + 1] = lock
    return 'released'
  end
  return 'ok'
end

local replies = {}
for i = 1, count do
  local a = 3 + i
  local ok, reply = pcall(record, i, KEYS[i], KEYS[count + i], ARGV[a], ARGV[a + count], ARGV[a + 2 * count], ARGV[a + 3 * count])
  replies[i] = ok and reply or error_line(reply)
end
if freed[1] then
  redis.call('DEL', unpack(freed))
  if copies then
    copies.forget_mutexes(freed)
  end
end
index_records()
return table.concat(replies, '\n')
