-- Ends records that must not be evicted. Where a key with an expiry may be, they get a deadline instead: see
-- eviction/index.lua.

local unindexed = {}

local function expire_record(key, ttl)
  if not copies then
    return redis.call('PEXPIRE', key, ttl)
  end
  local deadline = int(now_ms() + ttl)
  redis.call('HSET', key, 'until', deadline)
  unindexed[#unindexed + 1] = deadline
  unindexed[#unindexed + 1] = key
end

-- A script calls this once, after its last expire_record.
local function index_records()
  if unindexed[1] then
    copies.index_records(unindexed)
  end
end
