-- forget: removes the record of a submission. The caller holds its lock,
-- so that a late copy of this cannot remove the record of a later run.
--   keys     lock, record
--   args     token, fence
--   replies  ok
--            gone   the caller has lost the lock

if not is_grant(holder_of(KEYS[1]), ARGV[1], ARGV[2]) then
  return 'gone'
end
redis.call('DEL', KEYS[2])
-- A repeat must write too, or WAIT would have nothing to confirm.
keep_for(KEYS[1], 1)
return 'ok'
