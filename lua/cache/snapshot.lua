-- Reads one version of a cached key: see record.lua.

-- A value of format 1 in the form of a version's field, or nil. A head that makes no sense is passed on as it is.
local function value_of_format_1(head)
  local word, time = string.match(head or '', '^rl1 (%a+) (%d+)$')
  if word == 'value' or word == 'missing' then
    return table.concat({ 'rl2', time, time, time, word == 'value' and 'apart' or word, '0 0\n' }, ' ')
  end
  return head ~= 'rl1 void' and head and '?' .. head
end

-- Gives the version's value, the name of the field that has its body if that is apart, its failure, and its state. The state
-- is "<id of the value>/<id of the failure>", which changes whenever either does.
local function read_version(key, version)
  local value, body_field, failure = false, 'b' .. version, false
  local failed = redis.call('HGET', key, 'failed')
  if failed == INTACT then
    value, failure = redis.call('HGET', key, 'v' .. version), redis.call('HGET', key, 'f' .. version)
  elseif failed and version == '0' then
    local time = string.match(failed, '^rl1 (%d+)$')
    failure = time and table.concat({ 'rl2', time, 1, time }, ' ')
  end
  if not value and version == '0' then
    value, body_field = value_of_format_1(redis.call('HGET', key, 'head')), 'body'
  end
  local is_apart = value and string.find(value, '^rl2 %d+ %d+ %d+ apart ')
  local value_id = value and id_in(value) == '' and '?' or id_in(value)
  return value, is_apart and body_field, failure, value_id .. '/' .. id_in(failure)
end

-- A version, and who loads its key, at one moment:
--   { server time (ms), lock value, state, failure, size, value, body that is apart }
-- Whatever is absent is nil, and so is the lock of a load that was overtaken. The value is "same" if it is the one in the
-- state `seen`. The last two are nil if their size is over `max_bytes`.
local function snapshot(lock, key, version, seen, max_bytes)
  refuse_on_replica(key)
  local held = redis.pcall('GET', lock)
  held = type(held) == 'table' and '?' or held and not is_overtaken(held) and held
  local value, body_field, failure, state = read_version(key, version)
  if id_in(value) ~= '' and id_in(value) == string.match(seen, '^%d*') then
    value, body_field = 'same', false
  end
  local size = (value and #value or 0) + (body_field and redis.call('HSTRLEN', key, body_field) or 0)
  local fits = size <= max_bytes
  return { now_ms(), held, state, failure or false, size, fits and value or false, fits and body_field and redis.call('HGET', key, body_field) or false }
end
