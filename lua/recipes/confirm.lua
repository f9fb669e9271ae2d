-- confirm: writes to a record without changing it, for WAIT to follow. Replicas
-- apply writes in order, so one that has this write has the record.
--   keys     lock, record
--   args     field, what was written to it, and optionally "sha1" if that is given as its digest
--   replies  ok     the field has that, or without "sha1" something that sorts later
--            gone   it does not, as after a failover

local value = redis.call('HGET', KEYS[2], ARGV[1])
if not value or ARGV[3] and redis.sha1hex(value) ~= ARGV[2] or not ARGV[3] and value < ARGV[2] then
  return 'gone'
end
touch(KEYS[2])
return 'ok'
