-- The lock script: runs a batch of steps, each atomic and each safe to repeat.
-- A step is a file of steps/ or of shortcuts/. A batch is made of runs, each of
-- one or more steps of the same name.
--   KEYS     for each run: the first key of each of its steps, then the second, and so on
--   ARGV     how messages travel here
--              plain   PUBLISH
--              shard   SPUBLISH
--              moving  SPUBLISH, and the slot is on its way to this node
--            then for each run: the name, how many steps, and their arguments in the manner of the keys
--            and last, what server.lua reads
--   replies  a line for each step; "error <text>" if that step failed. If any step
--            replies with a list, a list of the replies in place of the lines.
-- There is no shebang: Redis 6 cannot compile one, and with it a full server
-- would refuse releases and renewals.

local DELIVERY = ARGV[1]

-- Whether the value of a mutex is this token's, which follows "rl1 ", 16 digits and a space.
local function is_held_by(value, token)
  -- planted fault no-owner-check: do return type(value) == 'string' end
  return type(value) == 'string' and string.find(value, token, 22, true) == 22 and string.byte(value, 22 + #token) == 32
end
