-- A claim says that work on a record has begun. It stands in the record until a result replaces it:
--   head                       body
--   rl1 claim <what for>       <token>           the token's work has begun, or is about to
--   rl1 claim <what for>       <token> again     the same, after the work of an earlier claim was interrupted
--   rl1 freed                                    there is no record, but only the field "freed"
-- The field "freed" lists the tokens whose late requests must make no claim. Every token is followed by a space.

local FREED = 'rl1 freed'

local function is_claim(head)
  return head and string.sub(head, 1, 10) == 'rl1 claim '
end

local function names_token(record, field, token)
  return string.find(redis.call('HGET', record, field) or '', token .. ' ', 1, true) ~= nil
end
