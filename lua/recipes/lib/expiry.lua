-- Ends records that must not be evicted. Where a key with an expiry may be, they get a deadline instead: see
-- eviction/index.lua.

local unindexed, last_ttl, last_deadline = {}, nil, nil

-- Sets the fields of a record, which follow as names and values, and ends it after `ttl`.
local function write_expiring(key, ttl, ...)
  -- planted fault no-deadlines: local copies = nil
  if not copies then
    redis.call('HSET', key, ...)
    return redis.call('PEXPIRE', key, ttl)
  elseif ttl ~= last_ttl then
    last_ttl, last_deadline = ttl, int(now_ms() + ttl)
  end
  redis.call('HSET', key, 'until', last_deadline, ...)
  unindexed[#unindexed + 1] = last_deadline
  unindexed[#unindexed + 1] = key
end

-- A script calls this once, after its last write_expiring.
local function index_records()
  if unindexed[1] then
    copies.index_records(unindexed)
  end
end
