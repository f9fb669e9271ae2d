-- How a load ends, for claims/store_and_release.lua. It is refused if the loader has lost the lock or was overtaken.
--   args     "<ending> <version> <fresh for, ms> <kept for, ms> <bytes of the prefix>"
--              value     stores the version's value
--              replace   the same, and removes the other versions and all local copies
--              failure   notes a failed load; nobody is to load for the time given as "fresh for"
--              nothing   only wakes the readers
--            the value's field from its kind on: see record.lua
--            and, only in a call of one step, a body that is apart

local count = STEP_COUNT

-- Removes the fields that no longer count, and gives for how many ms the others are still needed.
local function tidy(key)
  local fields, needed = redis.call('HKEYS', key), 0
  local is_intact = fields[1] and redis.call('HGET', key, 'failed') == INTACT
  for _, field in ipairs(fields) do
    local letter, version = string.match(field, '^([vbf])(%d+)$')
    if letter and not is_intact then
      redis.call('HDEL', key, field)
    elseif letter == 'v' or letter == 'f' or field == 'head' then
      local pattern = letter == 'v' and '^rl2 %d+ (%d+)' or letter == 'f' and '^rl2 (%d+)' or '^rl1 %a+ (%d+)$'
      local left = (tonumber(string.match(redis.call('HGET', key, field), pattern)) or 0) - now_ms()
      needed = math.max(needed, left)
      if left < 0 and letter == 'v' then
        redis.call('HDEL', key, field, 'b' .. version)
      end
    end
  end
  return needed
end

local function store_value(key, version, fresh_ms, kept_ms, id, rest, body)
  -- A value that finds no room counts as stored and then evicted, so the older one goes in any case.
  redis.call('HDEL', key, 'v' .. version, 'b' .. version, 'f' .. version)
  if not has_room_to_cache(#rest + #(body or '')) then
    return
  end
  local needed = tidy(key)
  local value = string.format('rl2 %d %d %s ', now_ms() + fresh_ms, now_ms() + kept_ms, id) .. rest
  redis.call('HSET', key, 'failed', INTACT, 'v' .. version, value)
  if body then
    redis.call('HSET', key, 'b' .. version, body)
  end
  -- A value of format 1 does not say for how long it is kept, so it goes once it is stale and version 0 has a value.
  local fresh_until = version == '0' and string.match(redis.call('HGET', key, 'head') or '', '%d+$')
  if fresh_until and tonumber(fresh_until) < now_ms() then
    redis.call('HDEL', key, 'head', 'body')
  end
  redis.call('PEXPIRE', key, int(math.max(needed, kept_ms)))
end

-- A failure is small and soon gone, and its readers must hear of it, so it is noted even where a value would find no room.
local function note_failure(key, version, hold_off_ms, kept_ms, id)
  tidy(key)
  local before = redis.call('HGET', key, 'f' .. version)
  if id_in(before) ~= id then
    local failures = tonumber(string.match(before or '', '^rl2 %d+ (%d+)') or 0) + 1
    local held_until = hold_off_ms == '0' and 0 or now_ms() + hold_off_ms
    redis.call('HSET', key, 'failed', INTACT, 'f' .. version, string.format('rl2 %d %d %s', held_until, failures, id))
  end
  keep_for(key, tonumber(kept_ms))
end

local function store(i, held, is_own)
  local lock, key, id = KEYS[i], KEYS[count + i], string.sub(ARGV[3 + i], 5, 20)
  local ending, version, fresh_ms, kept_ms, prefix_bytes = string.match(ARGV[3 + count + i], '^(%a+) (%d+) (%d+) (%d+) (%d+)$')
  if not is_own or is_overtaken(held) then
    -- This may be a repeat of the step that stored the value and freed the lock. It must write, for WAIT to confirm.
    local is_repeat = redis.call('HGET', key, 'failed') == INTACT and id_in(redis.call('HGET', key, 'v' .. version)) == id
    if is_repeat then
      keep_for(key, 1)
    end
    return is_repeat
  end
  if ending == 'replace' then
    redis.call('DEL', key)
    keep_for(lock, 1)
    recall_copies(lock, prefix_bytes)
  end
  if ending == 'failure' then
    note_failure(key, version, fresh_ms, kept_ms, id)
  elseif ending ~= 'nothing' then
    store_value(key, version, fresh_ms, tonumber(kept_ms), id, ARGV[3 + 2 * count + i], ARGV[3 + 3 * count + i])
  end
  announce(DELIVERY, key)
  return true
end
