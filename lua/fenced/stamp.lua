-- stamp: stamps a value with a fence, and perhaps writes it.
-- The record's head is "rl1 <fence>". Writes under one fence are told apart by
-- a field "by:<client>" with the serial of that client's latest, so a late copy
-- cannot undo a later write.
--   keys     lock (only to route the call), record
--   args     head, kept for (ms, or 0 for good), and for a write: writer's field, serial, body
--   replies  ok
--            gone             the value has seen a larger fence
--            unknown format   the record is not version 1's, and is left alone

local record, head = KEYS[2], ARGV[1]
local function number_in(text)
  return tonumber(string.match(text, '^rl1 (%d+)$'))
end

local stamped = redis.call('HGET', record, 'head')
if stamped and not number_in(stamped) then
  return 'unknown format'
elseif stamped and number_in(stamped) > number_in(head) then
  return 'gone'
end

redis.call('HSET', record, 'head', head)
if stamped ~= head then
  for _, field in ipairs(redis.call('HKEYS', record)) do
    if string.sub(field, 1, 3) == 'by:' then
      redis.call('HDEL', record, field)
    end
  end
end
if ARGV[3] then
  local latest = redis.call('HGET', record, ARGV[3])
  if not latest or number_in(latest) < number_in(ARGV[4]) then
    redis.call('HSET', record, ARGV[3], ARGV[4], 'body', ARGV[5])
  end
end
keep_record(record, tonumber(ARGV[2]), not stamped)
return 'ok'
