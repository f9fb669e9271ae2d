-- For a script that takes a batch of steps, all of one name. KEYS has the first key of
-- each step, then the second of each, and so on. ARGV has how messages travel here
-- (as in lock/header.lua), the name, how many steps, and their arguments in the manner of the keys.
-- The reply has a line for each step.

local DELIVERY, STEP_COUNT = ARGV[1], tonumber(ARGV[3])

-- The line for a step that has failed, which does not stop the others.
local function error_line(failure)
  return 'error ' .. string.gsub(type(failure) == 'table' and failure.err or tostring(failure), '\n', ' ')
end
