-- The clock and the fence, for the shortcuts. Reading and writing numbers is
-- slow, so both stay strings of 16 digits unless there is a sum to do.

-- The time in microseconds, or nil.
local function clock_digits()
  local time = server_time()
  -- Some servers give integers in place of strings.
  local now = time[1] and time[1] .. string.sub('00000' .. time[2], -6)
  return now and #now == 16 and now or nil
end

-- Issues the one fence that reserve_fences would. It is nil if the counter cannot be written.
local function issue_fence(lock, counter, now, terms)
  local fence = now
  -- The terms start with "1 ", then the proposed fence: 0, or 16 digits.
  if terms and string.byte(terms, 3) ~= 48 then
    local proposed = string.match(terms, '^1 (%d+)')
    local lead = proposed - now
    fence = lead > 0 and lead <= PROPOSAL_LEAD_US and proposed or now
  end
  local before = redis.pcall('GET', counter)
  if before and (#before ~= 16 or before >= fence) then
    if before.err then
      return nil
    elseif (tonumber(before) or 0) >= tonumber(fence) then
      fence = string.format('%016d', before + 1)
    end
  end
  return set_counter(counter, fence, before, lock).ok and fence
end
