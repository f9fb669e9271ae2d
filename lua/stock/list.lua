-- list: one page of a stock's reservations. ledger.lua has their layout.
--   keys     stock, index of expiries
--   args     cursor, which is 0 for the first page
--   replies  { server time (ms), next cursor or 0, { field, value, .. } }
--            nil          there is no such stock
--            unreadable   it is not in format version 1

refuse_on_replica(KEYS[2])
local head = redis.call('HGET', KEYS[1], 'head')
if not head or string.sub(head, 1, 4) ~= 'rl1 ' then
  return head and 'unreadable'
end
local page = redis.call('HSCAN', KEYS[1], ARGV[1], 'MATCH', 'r:*', 'COUNT', 400)
return { now_ms(), page[1], page[2] }
