-- The result of a submission, for claims/store_and_release.lua. A worker whose lease has ended may still store, unless another
-- has taken over: its effect has happened, and duplicates want its result.
--   args     "<head>\n<body>", or nothing to find out only whether the server takes writes,
--            kept for (ms),
--            and, only in a call of one step, a large body that stands in for an empty one

local count, has_written = STEP_COUNT, false

-- A full server lets a script through if its first write may free memory. A small record takes that way, since its key
-- would count as interrupted without it.
local SMALL_BYTES = 1100

local function store_as_hash(i, held, releases, ttl)
  local key, grant = KEYS[count + i], ARGV[3 + i]
  local head, body = split_compact(ARGV[3 + count + i])
  body = ARGV[3 + 3 * count + i] or body or ''
  if #body > SMALL_BYTES and read_compact(key) then
    -- A full server refuses this write, which changes nothing. The next would let a large record through.
    redis.call('SET', key, redis.call('GET', key), 'KEEPTTL')
  end
  expand(key)
  if #body <= SMALL_BYTES and not has_written then
    redis.call('HDEL', key, '')
    has_written = true
  end
  if not head then
    return true
  end
  if not releases then
    local earlier = redis.call('HGET', key, 'head')
    if earlier and not is_claim(earlier) then
      touch(key, 'head', earlier)
      return earlier == head
    end
    -- A hold with a smaller fence is an earlier worker's, which a snapshot has brought back.
    local has_later_holder = type(held) == 'string' and parse_stored(held) and string.sub(held, 5, 20) > string.sub(grant, 5, 20)
    if has_later_holder and not (is_claim(earlier) and names_token(key, 'body', string.sub(grant, 22, -2))) then
      return false
    end
  end
  drop_expiry_of_marks(key)
  write_expiring(key, ttl, 'head', head, 'body', body)
  announce(DELIVERY, key)
  return true
end

local function store(i, held, _, releases)
  local key, record, ttl = KEYS[count + i], ARGV[3 + count + i], ARGV[3 + 2 * count + i]
  -- planted fault record-expires-at-once: ttl = 1
  -- Only a first try releases. Its worker has had the lock since it claimed, so nobody else can have stored a result.
  if not releases or copies or ARGV[3 + 3 * count + i] then
    return store_as_hash(i, held, releases, ttl)
  end
  if MEMORY ~= 'unlimited' and #record <= SMALL_BYTES and not has_written then
    redis.call('DEL', key)
    has_written = true
  end
  redis.call('SET', key, record, 'PX', ttl)
  announce(DELIVERY, key)
  return true
end
