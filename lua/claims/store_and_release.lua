-- store_and_release: puts a result in the place of its claim, and wakes those who wait for it. It comes in batches: see
-- recipes/lib/run.lua. A worker whose lease has ended may still store, unless another has taken over: its effect has
-- happened, and duplicates want its result.
--   name     "store", or "store_and_release" to free the lock as well. The lock is not handed over, since those who wait for
--            it only want the record.
--   keys     lock, record
--   args     "rl1 <fence, 16 digits> <token> ", head, kept for (ms), body
--            With an empty head it only finds out whether the server takes writes.
--   replies  released   it is stored, and the lock is free
--            ok         it is stored, now or already
--            gone       another worker has taken over, or another result is stored

local count, has_written = STEP_COUNT, false
local locks, may_release = redis.pcall('MGET', unpack(KEYS, 1, count)), ARGV[2] == 'store_and_release'
local freed = {}

local function store(i, lock, key, grant, head, ttl, body)
  -- A full server lets a script through if its first write frees memory. A small
  -- record takes that way, since its key would count as interrupted without it.
  if #body <= 1024 and not has_written then
    redis.call('HDEL', key, '')
    has_written = true
  end
  if head == '' then
    return 'ok'
  end

  local held = locks[i] or redis.pcall('GET', lock)
  local is_own = type(held) == 'string' and string.find(held, grant, 1, true) == 1
  -- Only a first try may release. Its worker has had the lock since it claimed, so nobody else can have stored a result.
  if not (is_own and may_release) then
    local earlier = redis.call('HGET', key, 'head')
    if earlier and not is_claim(earlier) then
      touch(key, 'head', earlier)
      return earlier == head and 'ok' or 'gone'
    end
    -- A hold with a smaller fence is an earlier worker's, which a snapshot has brought back.
    local has_later_holder = type(held) == 'string' and parse_stored(held) and string.sub(held, 5, 20) > string.sub(grant, 5, 20)
    if has_later_holder and not (is_claim(earlier) and names_token(key, 'body', string.sub(grant, 22, -2))) then
      return 'gone'
    end
    drop_expiry_of_marks(key)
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
  local ok, reply = pcall(store, i, KEYS[i], KEYS[count + i], ARGV[a], ARGV[a + count], ARGV[a + 2 * count], ARGV[a + 3 * count])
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
