-- survey: tells a client about this run of the server, and begins the run's grace if it is new: see run_marker.lua.
--
--   keys     the marker, if this server has a slot for one; then, if a script may name any keys, the flag, the index
--            of deadlines and the directory of copies
--   args     the length of the grace (ms), or nothing to begin none; the runs that the client knows to have had
--            theirs, each followed by a space
--   replies  { server time (ms), name of the run or nil, start of the grace or 0, end of the grace or 0,
--              what INFO says of the server, its replication and its memory }
--            unfit <why>   no lock can work here

local time = redis.pcall('TIME')
if time.err then
  return 'unfit TIME ' .. time.err
elseif string.format('%d', 2 ^ 52) ~= '4503599627370496' then
  return 'unfit integers'
end

local function is_new_run()
  if not run then
    -- Only a missing marker shows a restart.
    return KEYS[1] and ARGV[1] ~= '0'
  end
  return not is_run_in(ARGV[2]) and (was_promoted(about_replication) or ARGV[1] ~= '0' and has_just_restarted())
end

local ends, began
if KEYS[1] then
  ends, began = read_marker(KEYS[1])
end
if not ends then
  ends, began = 0, 0
  if ARGV[1] ~= '' and is_new_run() then
    ends, began = begin_grace(ARGV[1], KEYS[1])
  end
end

if KEYS[2] then
  if ends > now_ms() then
    overwrite(KEYS[2], int(ends))
  elseif type(redis.pcall('GET', KEYS[2])) == 'string' then
    redis.pcall('DEL', KEYS[2])
  end
  pcall(sweep, KEYS[3], KEYS[4])
end
return { now_ms(), run or false, began, ends, about_server .. about_replication .. info('memory') }
