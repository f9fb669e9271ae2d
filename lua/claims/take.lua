-- Takes the lock of step `i` of get_or_claim.lua under `fence`, and writes its claim with this body.

local count, fences = STEP_COUNT, {}

local function write_claim(i, body)
  local head = ARGV[3 + 2 * count + i]
  if head ~= '' then
    write_expiring(KEYS[count + i], ARGV[3 + 3 * count + i], 'head', head, 'body', body)
  end
end

local function take(i, fence, body)
  -- The claim goes first, so that a server which refuses it leaves no lock behind.
  write_claim(i, body)
  assert(redis.call('SET', KEYS[i], 'rl1 ' .. fence .. ' ' .. ARGV[3 + i], 'NX', 'PX', ARGV[3 + count + i]))
  fences[i] = fence
  return fence
end
