-- Wakes everyone who waits for a recipe's record. `delivery` is "plain" unless
-- messages stay on their shard. The message may be lost, and publishing may be denied.

local function announce(delivery, channel)
  if delivery == 'plain' then
    redis.pcall('PUBLISH', channel, 'rl1 changed')
  else
    redis.pcall('SPUBLISH', channel, 'rl1 changed')
  end
end
