-- A call must stay short however many holders or waiters have died, so each
-- removes only some of them. The calls that follow remove the rest.

local removals_left = 64

-- How many dead holds or entries a step may remove now. Each gets a few, so that every lock makes progress.
local function removals_allowed()
  return math.max(removals_left, 2)
end

local function count_removals(count)
  removals_left = removals_left - count
end
