-- A claim says that work on a record has begun. It stands in the record until a result replaces it:
--   head                       body
--   rl1 claim <what for>       <token>           the token's work has begun, or is about to
--   rl1 claim <what for>       <token> again     the same, after the work of an earlier claim was interrupted
-- The field "freed" lists the tokens whose late requests must make no claim. Every token is followed by a space.
--
-- A hash that has only that field is no record. It has no head and an ordinary expiry, since a client of format version 1 may be
-- running the key, and could not store its result over a head or a deadline.

-- On a server that evicts, a record must not keep the expiry of such a hash.
local function drop_expiry_of_marks(record)
  if copies then
    redis.call('PERSIST', record)
  end
end

local function is_claim(head)
  return head and string.sub(head, 1, 10) == 'rl1 claim '
end

local function names_token(record, field, token)
  return string.find(redis.call('HGET', record, field) or '', token .. ' ', 1, true) ~= nil
end
