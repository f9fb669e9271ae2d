-- The writes that a commit may make. Redis does not roll a script back, so all
-- are rehearsed first, and none is made unless every one would succeed.
-- A write is { op, key, a, b }.

local WRITES = {
  set = { run = function(w) redis.call('SET', w.key, w.a) end },
  set_for = { run = function(w) redis.call('SET', w.key, w.a, 'PX', w.b) end },
  delete = { run = function(w) redis.call('DEL', w.key) end },
  expire = { run = function(w) redis.call('PEXPIRE', w.key, w.a) end },
  increment = { needs = 'string', sum = true, run = function(w) return redis.call('INCRBY', w.key, w.b) end },
  hash_set = { needs = 'hash', run = function(w) redis.call('HSET', w.key, w.a, w.b) end },
  hash_increment = { needs = 'hash', sum = true, run = function(w) return redis.call('HINCRBY', w.key, w.a, w.b) end },
  hash_delete = { needs = 'hash', run = function(w) redis.call('HDEL', w.key, w.a) end },
  push = { needs = 'list', run = function(w) redis.call('RPUSH', w.key, w.a) end },
  insert_member = { needs = 'set', run = function(w) redis.call('SADD', w.key, w.a) end },
  remove_member = { needs = 'set', run = function(w) redis.call('SREM', w.key, w.a) end },
}

local COMMANDS = {
  set = 'SET', set_for = 'SET', delete = 'DEL', expire = 'PEXPIRE', increment = 'INCRBY',
  hash_set = 'HSET', hash_increment = 'HINCRBY', hash_delete = 'HDEL',
  push = 'RPUSH', insert_member = 'SADD', remove_member = 'SREM',
}
local TWO_OPERANDS = { hash_set = true, hash_increment = true }
local NO_OPERAND = { delete = true }

-- Before 7.0 a script cannot ask, and finds out by being refused.
local function is_allowed(w)
  if not pcall(function() return assert(redis.acl_check_cmd) end) then
    return true
  elseif NO_OPERAND[w.op] then
    return redis.acl_check_cmd(COMMANDS[w.op], w.key)
  elseif TWO_OPERANDS[w.op] then
    return redis.acl_check_cmd(COMMANDS[w.op], w.key, '1', '1')
  end
  return redis.acl_check_cmd(COMMANDS[w.op], w.key, '1')
end

-- Lua's numbers are exact only below 2^53.
local function exact(number)
  return number and math.abs(number) < 2 ^ 53 and number or nil
end

local function counter(text)
  if not text or text == '0' then
    return 0
  end
  return #text <= 17 and string.find(text, '^%-?[1-9]%d*$') and exact(tonumber(text)) or nil
end

-- `state` is a key as the earlier writes leave it: its `type`, the `texts` that
-- they put in it (a string's under ""), and whether they `replaced` the rest.
local function text_at(state, w)
  local text = state.texts[w.a]
  if text ~= nil or state.replaced then
    return text
  elseif w.op == 'increment' then
    return redis.call('GET', w.key)
  end
  return redis.call('HGET', w.key, w.a)
end

-- Returns why the write would fail, if it would.
local function rehearse(state, w)
  local needs = WRITES[w.op].needs
  if needs and state.type ~= 'none' and state.type ~= needs then
    return 'holds a ' .. state.type .. ', not a ' .. needs
  end
  if WRITES[w.op].sum then
    local before = counter(text_at(state, w))
    local after = before and exact(before + w.b)
    if not after then
      return 'is not a whole number that stays below 2^53'
    end
    state.texts[w.a] = int(after)
  elseif w.op == 'set' or w.op == 'set_for' then
    state.type, state.texts, state.replaced = 'string', { [''] = w.a }, true
  elseif w.op == 'delete' then
    state.type, state.texts, state.replaced = 'none', {}, true
  elseif needs == 'hash' then
    state.texts[w.a] = w.op == 'hash_set' and w.b
  end
  if w.op ~= 'hash_delete' and w.op ~= 'remove_member' then
    state.type = needs or state.type
  end
end

-- The verdict on the first write that would fail, if any would.
local function objection(writes)
  local states = {}
  for index, w in ipairs(writes) do
    if not is_allowed(w) then
      return 'denied ' .. COMMANDS[w.op]
    end
    states[w.key] = states[w.key] or { type = redis.call('TYPE', w.key).ok, texts = {} }
    local why = rehearse(states[w.key], w)
    if why then
      return string.format('unfit %d %s', index - 1, why)
    end
  end
end

local function apply(writes)
  local verdict = { 'done' }
  for _, w in ipairs(writes) do
    local sum = WRITES[w.op].run(w)
    verdict[#verdict + 1] = sum and int(sum) or nil
  end
  return table.concat(verdict, ' ')
end
