-- read: a record, and who holds its lock, at one moment.
--   keys     lock, record
--   args     the most bytes of body to send
--   replies  the list of lib/snapshot.lua

return snapshot(KEYS[1], KEYS[2], tonumber(ARGV[1]))
