-- read: one version of a cached key, and who loads it.
--   keys     lock, record
--   args     version, the state that the caller has seen, the most bytes to send
--   replies  the list of snapshot.lua

return snapshot(KEYS[1], KEYS[2], ARGV[1], ARGV[2], tonumber(ARGV[3]))
