-- Wakes everyone who waits for a recipe's record. `delivery` is "plain" unless
-- messages stay on their shard. The message may be lost, and publishing may be denied.

local function announce(delivery, channel)
  if delivery == 'plain' then
    redis.pcall('PUBLISH', channel, 'rl1 changed')
  else
    redis.pcall('SPUBLISH', channel, 'rl1 changed')
  end
end

-- Tells every client that keeps copies of cached values to drop one. In a cluster it goes to all nodes.
local function recall_copies(channel, record_name)
  redis.pcall('PUBLISH', channel, 'rl1 changed ' .. record_name)
end
