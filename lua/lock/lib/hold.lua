-- A hold, as a client describes it:
--   <token> <kind> <party> <weight> <limit> <watch> <process> <host> <label>
-- and as the string and sorted-set layouts store it:
--   rl1 <fence, 16 digits> <hold>

local function parse_hold(text)
  local token, kind, party, weight, limit, watch =
    string.match(text, '^(%S+) (%S+) (%S+) (%d+) (%d+) (%S+) ')
  return token and {
    text = text, token = token, kind = kind, party = party,
    weight = tonumber(weight), limit = tonumber(limit), watch = watch,
  }
end

-- Whether no other hold can be beside it.
local function is_solitary(hold)
  return hold.limit == 1 and hold.party == '-'
end

local function stored_form(hold, fence)
  return string.format('rl1 %016d ', fence) .. hold.text
end

local function parse_stored(value)
  local fence, text = string.match(value, '^rl1 (%d+) (.*)$')
  local hold = fence and parse_hold(text)
  if hold then
    hold.fence, hold.stored = tonumber(fence), value
  end
  return hold
end

-- Makes a key last at least `ttl` ms. It always writes, so that WAIT has
-- something to confirm, and its write is one that a full server accepts.
local function keep_for(key, ttl)
  redis.call('PEXPIRE', key, int(math.max(redis.call('PTTL', key), ttl)))
end

-- Notes the owner of a read, if it has one: see readers.lua.
local function index_reader(key, hold)
  if hold.reader then
    redis.call('ZADD', key, hold.reader, '@' .. hold.token)
  end
end
