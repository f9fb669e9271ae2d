-- The end of a script that starts with single.lua.

local reply = steps[ARGV[1]](unpack(ARGV, 3))
return type(reply) == 'table' and reply or { reply }
