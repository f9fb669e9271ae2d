-- Says which server ran it, so that a client can tell one Redis from a proxy
-- over several.
--   keys     any; they only route the call
--   replies  the server's run id, or "unknown"

local info = redis.pcall('INFO', 'server')
return type(info) == 'string' and string.match(info, 'run_id:(%x+)') or 'unknown'
