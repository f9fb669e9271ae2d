-- Reads every lock and changes nothing. Fails if a key contradicts itself, has
-- no expiry, or should not be there.
--   keys     lock, queue, counter and counts of waiters, for each name
--   replies  { time (us), { { type, ms left, DUMP if foreign, holders, queue's ms left, waiters } .. } }

local time = redis.call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now = math.floor(now_us / 1000)

-- Each gives { ms left, fence, hold } for every hold, or nil for a foreign key.
local holders_in = { none = function() return {} end, list = function() end }

function holders_in.string(key)
  local fence, hold = string.match(redis.call('GET', key), '^rl1 (' .. string.rep('%d', 16) .. ') (.*)$')
  return fence and { { redis.call('PTTL', key), tonumber(fence), hold } }
end

function holders_in.hash(key)
  local fence, sweep_at, owner = string.match(redis.call('HGET', key, '__redlatch') or '', '^rl1 (%d+) (%d+) (%S+)$')
  if not fence then
    return nil
  end
  local holders, fields = {}, redis.call('HGETALL', key)
  for i = 1, #fields, 2 do
    if string.find(fields[i], '^__redlatch:') then
      local deadline, hold = string.match(fields[i + 1], '^(%d+) (.*)$')
      assert(tonumber(deadline) >= tonumber(sweep_at), 'a hold ends before the next sweep')
      holders[#holders + 1] = { deadline - now, tonumber(fence), hold }
    end
  end
  assert(tonumber(redis.call('HGET', key, owner)) == #holders, 'the count is wrong')
  assert(#fields / 2 == #holders + 2 + redis.call('HEXISTS', key, 'mode'), 'the hash has a stray field')
  return holders
end

function holders_in.zset(key)
  local used = redis.call('ZSCORE', key, '__redlatch')
  if not used then
    return nil
  end
  local holders, weights, readers = {}, 0, 0
  for _, member in ipairs(redis.call('ZRANGE', key, 0, -1)) do
    local fence, hold, token, weight = string.match(member, '^rl1 (%d+) ((%S+) %S+ %S+ (%d+) .*)$')
    if fence then
      assert(-redis.call('ZSCORE', key, member) == tonumber(fence), 'a hold is misplaced')
      assert(-redis.call('ZSCORE', key, '#' .. token) == tonumber(fence), 'an index is wrong')
      readers = readers + (redis.call('ZSCORE', key, '@' .. token) and 1 or 0)
      holders[#holders + 1], weights = { redis.call('ZSCORE', key, token) - now, tonumber(fence), hold }, weights + weight
    end
  end
  assert(-used == weights, 'the weight in use is wrong')
  assert(redis.call('ZCARD', key) == 3 * #holders + readers + 1, 'the sorted set has a stray member')
  return holders
end

local function waiters_in(queue)
  local waiters, entries = {}, redis.call('ZRANGEBYSCORE', queue, 1, '+inf', 'WITHSCORES')
  for i = 1, #entries, 2 do
    local id, deadline, stamp, service, run, hold = string.match(entries[i], '^(%S+) (%d+) (%d+) (%a+) plain (%d+) (.*)$')
    local place = tonumber(entries[i + 1])
    assert(-redis.call('ZSCORE', queue, id) == place, 'an index of the queue is wrong')
    waiters[#waiters + 1] = { place, deadline - now, tonumber(stamp), service, tonumber(run), hold }
  end
  local marks = redis.call('ZRANGEBYSCORE', queue, '-inf', '-4503599627370496')
  for _, mark in ipairs(marks) do
    assert(mark == 'reserved' or string.find(mark, '^reserved:%-?%d+$') or string.find(mark, '^monitor:'), 'the queue has a stray mark')
  end
  assert(redis.call('ZCARD', queue) == 2 * #waiters + #marks, 'the queue has a stray member')
  return waiters
end

local locks, may_exist, foreign = {}, {}, {}
for i = 1, #KEYS, 4 do
  local lock, queue = KEYS[i], KEYS[i + 1]
  local key_type = redis.call('TYPE', lock).ok
  local holders = holders_in[key_type](lock)
  may_exist[lock], may_exist[queue], may_exist[KEYS[i + 2]], foreign[lock] = true, true, true, not holders
  may_exist[KEYS[i + 3]] = true
  locks[#locks + 1] = {
    key_type, redis.call('PTTL', lock), not holders and redis.call('DUMP', lock), holders or {},
    redis.call('PTTL', queue), waiters_in(queue),
  }
end

-- On a server that evicts, fence counters have no expiry. Nor have the copies of locks, which their directory must list.
local EVICTS, DIRECTORY = ARGV[1] == '1', 'lock:__redlatch:{0}:copies'
for _, key in ipairs(redis.call('KEYS', '*')) do
  if EVICTS and string.find(key, '}:copies:') then
    local listed = redis.call('HGET', DIRECTORY, string.sub(key, #DIRECTORY + 2))
    assert(tonumber(listed), 'the directory lacks ' .. key)
  elseif not (EVICTS and (key == DIRECTORY or string.find(key, '}:fence$'))) then
    assert(may_exist[key], 'a stray key: ' .. key)
    assert(foreign[key] or redis.call('PTTL', key) > 0, 'no expiry on ' .. key)
  end
end
return { now_us, locks }
