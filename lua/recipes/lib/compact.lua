-- A small record may be one string, "<head>\n<body>", in place of a hash. That takes one command to write, with its expiry.

local function split_compact(text)
  local newline = string.find(text, '\n', 1, true)
  if newline then
    return string.sub(text, 1, newline - 1), string.sub(text, newline + 1)
  end
end

-- The head and the body of a compact record, or nil.
local function read_compact(key)
  if redis.call('TYPE', key).ok == 'string' then
    return split_compact(redis.call('GET', key))
  end
end

-- Makes a hash of a compact record, so that the steps which are not the common ones know only that form.
local function expand(key)
  local head, body = read_compact(key)
  if head and string.sub(head, 1, 4) == 'rl1 ' then
    local ttl = redis.call('PTTL', key)
    redis.call('DEL', key)
    redis.call('HSET', key, 'head', head, 'body', body)
    if ttl >= 0 then
      redis.call('PEXPIRE', key, string.format('%d', math.max(ttl, 1)))
    end
  end
end
