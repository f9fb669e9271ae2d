-- Tries what every lock needs of a script, some of it new in Redis 6.0, and changes nothing.
--   keys     none, or one that does not exist
--   replies  "<command> <error>" if it failed, or nil

local set = KEYS[1] and redis.pcall('SET', KEYS[1], '', 'XX', 'KEEPTTL')
return type(set) == 'table' and set.err and 'SET ' .. set.err
