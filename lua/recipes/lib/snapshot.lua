-- A record with a deadline in place of an expiry may not have been swept yet: see eviction/index.lua.
local function drop_if_due(record)
  if tonumber(redis.call('HGET', record, 'until') or math.huge) <= now_ms() then
    redis.call('DEL', record)
  end
end

-- A record, and who holds its lock, at one moment:
--   { server time (ms), lock value, head, size of the body, body, the field "failed" }
-- Whatever is absent is nil, and so is a body of over `max_bytes`.
local function snapshot(lock, record, max_bytes)
  refuse_on_replica(record)
  local held = redis.pcall('GET', lock)
  local size = redis.call('HSTRLEN', record, 'body')
  return {
    now_ms(),
    type(held) == 'string' and held,
    redis.call('HGET', record, 'head'),
    size,
    size <= max_bytes and redis.call('HGET', record, 'body'),
    redis.call('HGET', record, 'failed'),
  }
end
