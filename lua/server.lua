-- What the client knows of the server that runs a script. The transport adds it to the call as the last argument:
--   <markers>, or
--   <markers> <end of the grace, ms, or 0> <memory> <index> <tags> <prefix>
--     markers  how many keys at the end of KEYS mark a run of a server: see survey.lua
--     memory   "unlimited"; "limited", if it has maxmemory and does not evict; "evicts", if it evicts keys that have an
--              expiry; or "forgets", if it evicts any key
--     index    the tag of the index of deadlines: see eviction/index.lua
--     tags     the tag of each step's lock, with commas between

local MARKERS, GRACE_END, MEMORY, INDEX_TAG, TAGS, PREFIX = ARGV[#ARGV], '0', 'unlimited', nil, nil, nil
ARGV[#ARGV] = nil
if #MARKERS > 1 then
  MARKERS, GRACE_END, MEMORY, INDEX_TAG, TAGS, PREFIX = string.match(MARKERS, '^(%d+) (%d+) (%a+) (%d+) ([%d,]*) (.*)$')
end

-- It is set by the scripts that keep copies of holds: see eviction/copies.lua.
local copies
