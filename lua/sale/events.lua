-- The steps of a consumer of events. single.lua says how they are called.

local function number_of(event_id)
  return string.match(event_id, '%d+$') + 0
end

-- The stream gives the entries from an id on, and that id need not exist.
local function events_after(event_id, most)
  local start = string.match(event_id, '^%d+') .. '-' .. int(number_of(event_id) + 1)
  return redis.call('XRANGE', EVENTS, start, '+', 'COUNT', most)
end

-- Notes that a consumer has had an event and all before it, and deletes those that every consumer has had. An event that
-- the stream lacks was noted already, or belongs to a history that has been lost.
local function acknowledge(position_field, event_id)
  if number_of(event_id) <= number_of(fields[position_field]) or not redis.call('XRANGE', EVENTS, event_id, event_id)[1] then
    return
  end
  set_field(position_field, event_id)
  local slowest = sale.event_count
  for consumer in string.gmatch(sale.consumers, '[^&]+') do
    slowest = math.min(slowest, number_of(field('c:' .. consumer)))
  end
  -- planted fault events-trimmed-early: slowest = math.min(slowest + 1, sale.event_count)
  redis.call('XTRIM', EVENTS, 'MAXLEN', int(sale.event_count - slowest))
end

-- take <consumer> <the last event that it has had, or nothing> <how many more to give>: it also sweeps.
-- Events count as a change, so that none is given before the replicas have it.
--   replies  the time, 1 if expired carts have yet to be swept, { entries of the stream }
--            unknown_consumer
function steps.take(consumer, had, most)
  local position_field = 'c:' .. consumer
  local refusal = open_sale({ position_field }, { seen })
  if refusal then
    return refusal
  elseif fields[position_field] and had ~= '' then
    acknowledge(position_field, had)
  end
  if sale.phase ~= 'open' then
    return not_open()
  elseif not fields[position_field] then
    return unchanged('unknown_consumer')
  elseif has_expired() then
    sweep(SWEPT_BY_A_STEP)
  end
  local is_behind = has_expired() and 1 or 0
  if most == '0' or number_of(fields[position_field]) == sale.event_count then
    return unchanged('ok', now_ms(), is_behind, {})
  end
  local reply = changed(now_ms(), is_behind)
  reply[4] = events_after(fields[position_field], most)
  return reply
end

-- undelivered <the last event of the previous page, or "0-0"> <how many to give>: for a rebuild, in any phase.
--   replies  as `take`
function steps.undelivered(had, most)
  return open_sale({}, { seen }) or unchanged('ok', now_ms(), 0, events_after(had, most))
end
