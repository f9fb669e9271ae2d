-- A record with a deadline in place of an expiry may not have been swept yet: see eviction/index.lua.
local function drop_if_due(record)
  if tonumber(redis.call('HGET', record, 'until') or math.huge) <= now_ms() then
    redis.call('DEL', record)
  end
end

-- A record, and who holds its lock, at one moment:
--   { lock value, head, size of the body, body }
-- Whatever is absent is nil, and so is a body of over `max_bytes`.
local function snapshot(lock, record, max_bytes)
  refuse_on_replica(record)
  local held = redis.pcall('GET', lock)
  held = type(held) == 'string' and held
  local head, body = read_compact(record)
  if head then
    return { held, head, #body, #body <= max_bytes and body }
  end
  drop_if_due(record)
  local size = redis.call('HSTRLEN', record, 'body')
  return { held, redis.call('HGET', record, 'head'), size, size <= max_bytes and redis.call('HGET', record, 'body') }
end
