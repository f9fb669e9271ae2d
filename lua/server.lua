-- What the client knows of the server that runs a script. The transport adds it to the call as the last argument:
--   <flags>, or
--   <flags> <end of the grace, ms, or 0> <memory> <tag> <steps> <moving> <prefix>
--     flags    how many keys at the end of KEYS exist during the grace of a server: see run_marker.lua
--     memory   "unlimited"; "limited", if it has maxmemory and does not evict; "evicts", if it evicts keys that have an
--              expiry; or "forgets", if it evicts any key
--     tag      that of the index of deadlines and of the directory of copies: see eviction/
--     steps    how many steps the call has
--     moving   1 if the slot is on its way to this node, and otherwise 0

local FLAGS, GRACE_END, MEMORY, EVICTION = ARGV[#ARGV], '0', 'unlimited', nil
ARGV[#ARGV] = nil
if #FLAGS > 1 then
  EVICTION = {}
  FLAGS, GRACE_END, MEMORY, EVICTION.tag, EVICTION.steps, EVICTION.moving, EVICTION.prefix =
    string.match(FLAGS, '^(%d+) (%d+) (%a+) (%d+) (%d+) (%d) (.*)$')
end

-- It is set by the scripts that keep copies of holds: see eviction/copies.lua.
local copies
