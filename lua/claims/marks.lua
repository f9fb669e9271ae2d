-- A claim says that work on a record has begun. It stands in the record until a result replaces it:
--   head                       body
--   rl1 claim <what for>       <token>           the token's work has begun, or is about to
--   rl1 claim <what for>       <token> again     the same, after the work of an earlier claim was interrupted
--   rl1 freed                  <token> <token>   there is no record, and late requests of these tokens must make no claim
-- Every token in a body is followed by a space.

local FREED = 'rl1 freed'

local function is_claim(head)
  return head and string.sub(head, 1, 10) == 'rl1 claim '
end

-- Whether the body of a claim, or of a freed record, names this token.
local function names_token(record, token)
  return string.find(redis.call('HGET', record, 'body') or '', token .. ' ', 1, true) ~= nil
end
