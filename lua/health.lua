-- Makes a write and undoes it, so that a server which would refuse a grant refuses this.
-- The write is a real one, because WAIT confirms nothing otherwise.
--   keys     one that does not exist
--   args     1 to ask for the uptime
--   replies  the uptime in seconds, or -1

redis.call('SET', KEYS[1], '', 'PX', 1000)
redis.call('DEL', KEYS[1])
local info = ARGV[1] == '1' and redis.pcall('INFO', 'server')
return type(info) == 'string' and tonumber(string.match(info, 'uptime_in_seconds:(%d+)')) or -1
