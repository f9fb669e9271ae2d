-- Issues fences from the counters of lib/counter.lua. They follow the clock, so fences keep rising even after a counter is lost.

local function store_counter(keys, value, before)
  local reply = set_counter(keys.counter, int(value), before, keys.lock)
  if reply.err then
    error(reply.err, 0)
  end
end

-- Reserves up to `wanted` numbers from the clock, the proposal or the counter,
-- whichever is latest. Returns the first and how many. Fewer are reserved if
-- they would take the counter a millisecond ahead.
local function reserve_fences(keys, proposed, wanted)
  local start = now_us()
  if proposed and proposed > start and proposed <= start + PROPOSAL_LEAD_US then
    start = proposed
  end
  local before = redis.call('GET', keys.counter)
  local _, shared = read_shared_counter(keys.counter)
  local first = math.max(start, (tonumber(before) or 0) + 1, (tonumber(shared) or 0) + 1)
  local last = first == start and start + wanted - 1 or math.max(first, math.min(first + wanted - 1, start + 999))
  store_counter(keys, last, before)
  return first, last - first + 1
end

-- Makes every later fence larger than `last`, which was issued elsewhere.
local function raise_counter(keys, last)
  local before = redis.call('GET', keys.counter)
  store_counter(keys, math.max(tonumber(before) or 0, tonumber(last)), before)
end
