-- A server that has restarted has lost its scripts, so the first call that can grant there is sent in full, behind a survey.
-- That survey may fail although the call runs, as when a proxy reaches the server again just between the two. Other clients
-- could then use the script with no survey at all. So a call that is sent in full has one more argument at its end:
--   first <length of the grace, ms> <how many flags end KEYS> <the runs that the client has surveyed, each followed by a space>
-- This file runs only in such a call. It begins the grace of a new run, unless INFO is denied and so the run has no name.

local grace_ms, flag_count, surveyed = string.match(table.remove(ARGV), '^first (%d+) (%d+) (.*)$')
local flags = { unpack(KEYS, #KEYS - flag_count + 1) }

local function marker_of(flag)
  return (string.gsub(flag, ':grace$', ''))
end

local is_new_run = run and not is_run_in(surveyed) and (was_promoted(about_replication) or has_just_restarted())
for _, flag in ipairs(flags) do
  is_new_run = is_new_run and not read_marker(marker_of(flag))
end

if is_new_run then
  -- Behind a proxy the call names the flag of each server, and cannot tell which is this one's. It then sets them all with an
  -- expiry, since a survey deletes only the server's own.
  for _, flag in ipairs(flags) do
    local ends = begin_grace(grace_ms, marker_of(flag))
    overwrite(flag, int(ends))
    if #flags > 1 then
      redis.pcall('PEXPIRE', flag, grace_ms)
    end
  end
end
