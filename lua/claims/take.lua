-- Takes the lock of step `i` of get_or_claim.lua under `fence`. `claim` is the function that writes the claim.

local count, fences = STEP_COUNT, {}

local function take(i, fence, claim)
  -- The claim goes first, so that a server which refuses it leaves no lock behind.
  claim(i)
  redis.call('SET', KEYS[i], 'rl1 ' .. fence .. ' ' .. ARGV[3 + i], 'PX', ARGV[3 + count + i])
  fences[i] = fence
  return fence
end
