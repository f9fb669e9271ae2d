-- A holder can ask to be told when somebody else wants its lock. It then has a
-- member of the queue, below all others:
--   monitor:<token>   -(7e15 + deadline, ms)   if it is to hear of those who wait
--                     -(8e15 + deadline, ms)   if it retains the lock, and so is to hear of those who only try as well

local MONITOR = 'monitor:'
local MONITORING, RETAINING = 7e15, 8e15

-- Each monitor is told once, and then removed.
local function tell_monitors(keys, caller_waits)
  local last = caller_waits and '-7e15' or '-8e15'
  local members = redis.call('ZRANGEBYSCORE', keys.queue, '-inf', last, 'LIMIT', 0, removals_allowed())
  local message = caller_waits and 'wanted ' or 'recall '
  for _, member in ipairs(members) do
    local token = string.sub(member, #MONITOR + 1)
    tell(keys, { id = token, channel = DELIVERY == 'plain' and 'plain' or 'shard' }, message .. token)
    redis.call('ZREM', keys.queue, member)
  end
  count_removals(#members)
end

local function add_monitor(queue, token, retains, lease)
  local base = retains and RETAINING or MONITORING
  -- Others may keep the queue alive, so each monitor clears a few that have died.
  for _, dead in ipairs(redis.call('ZRANGEBYSCORE', queue, int(-base - now_ms()), int(-base), 'LIMIT', 0, 2)) do
    redis.call('ZREM', queue, dead)
  end
  redis.call('ZADD', queue, int(-base - now_ms() - lease), MONITOR .. token)
  keep_for(queue, lease)
end

local function is_retaining(queue, token)
  return -(redis.call('ZSCORE', queue, MONITOR .. token) or 0) > RETAINING + now_ms()
end
