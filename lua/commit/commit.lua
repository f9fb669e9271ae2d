-- commit: makes writes, if a token still holds the lock, at most once.
-- A hold may be renewed for ever, but a receipt cannot be kept for ever. So a
-- commit has a deadline, and its receipt outlasts that: every copy of the
-- request either finds the receipt or is too late.
--   keys     lock, receipt, then the key of each write
--   args     token, fence, deadline (ms, server's clock), receipt outlasts it by (ms),
--            the ops of the writes with spaces between, then two operands for each write
--            (the ops share an argument because some services take at most 3,999)
--   replies  rl1 done <the result of each sum>..
--            rl1 unfit <index of the write> <why>     nothing was written
--            rl1 denied <command>                     nothing was written
--            rl1 broken <error>                       only some writes were made
--            gone                                     the token does not hold, or under a later fence
--            late <server time, ms>                   the deadline has passed; nothing was written

local receipt, deadline = KEYS[2], tonumber(ARGV[3])

local known = redis.call('HGET', receipt, 'head')
if known then
  touch(receipt, 'head', known)
  return known
elseif now_ms() > deadline then
  return 'late ' .. int(now_ms())
end

-- After a local hand-over the guard's fence is the larger. A larger stored one
-- is a second grant, made by a late copy of the acquire.
local held = find(open(KEYS[1]), ARGV[1])
if not held or held.fence > tonumber(ARGV[2]) then
  return 'gone'
end

local writes = {}
for op in string.gmatch(ARGV[5], '%S+') do
  local i = #writes + 1
  writes[i] = { key = KEYS[i + 2], op = op, a = ARGV[2 * i + 4], b = ARGV[2 * i + 5] }
end
local verdict = objection(writes)

-- The first write, so that a full server refuses the commit whole. A refusal
-- has a receipt too, or a late copy could succeed after it was reported.
write_expiring(receipt, int(deadline + ARGV[4] - now_ms()), 'head', 'rl1 broken')
index_records()
if not verdict then
  local ok, result = pcall(apply, writes)
  verdict = ok and result or 'broken ' .. (type(result) == 'table' and result.err or tostring(result))
end
redis.call('HSET', receipt, 'head', 'rl1 ' .. verdict)
return 'rl1 ' .. verdict
