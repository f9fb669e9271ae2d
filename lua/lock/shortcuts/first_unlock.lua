-- A task's release of a mutex travels alone, or ahead of its next request. On a server with no limit on its memory it is done
-- here, if the token holds and the lock has no queue. To set up the rest of the script would take longer than this does.
local has_unlocked = ARGV[2] == 'unlock' and ARGV[3] == '1' and #ARGV[#ARGV] == 1 and redis.pcall('EXISTS', KEYS[2]) == 0
  and is_held_by(redis.pcall('GET', KEYS[1]), ARGV[4]) and redis.pcall('DEL', KEYS[1]) == 1
if has_unlocked and #ARGV == 5 then
  return 'ok'
end

