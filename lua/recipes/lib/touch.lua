-- Writes to a key without changing it, so that a replica refuses and WAIT has something to confirm. A full server accepts
-- this write. A key that has lost its expiry gets the longest that any record has, which is 3,650 days.

local function touch(key)
  local left = redis.call('PTTL', key)
  redis.call('PEXPIRE', key, left == -1 and '315360000000' or int(math.max(left, 1)))
end
