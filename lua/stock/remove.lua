-- remove: deletes a stock, if it is the one that a token made, so that a late copy spares a later stock.
-- The token is kept for an hour, so that a late copy of that create does not make the stock again.
--   keys     stock, index of expiries
--   args     the token, or nothing to learn it
--   replies  the token of the stock that is there now, or nil if there is none
--            unreadable   it is not in format version 1

local found = redis.call('HMGET', KEYS[1], 'head', 'made')
if found[1] and string.sub(found[1], 1, 4) ~= 'rl1 ' then
  return 'unreadable'
elseif found[1] and found[2] == ARGV[1] then
  delete_large(KEYS[1])
  delete_large(KEYS[2])
  redis.call('HSET', KEYS[1], 'made', ARGV[1])
  redis.call('PEXPIRE', KEYS[1], 3600000)
  return false
end
touch(KEYS[1], 'made', found[2])
return found[1] and found[2]
