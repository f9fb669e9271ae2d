-- stamp: reads, keeps or replaces the stamp of a tag. A value counts only while its tags have the stamps that it was stored with.
-- A stamp is a string: "rl2 <when it was made, µs, 16 digits><16 random characters> <expiry, ms>".
--   keys     the tag's lock, which only routes the call; the stamp
--   args     action, 16 random characters, for how long it must last (ms), bytes of the prefix
--              read        changes nothing
--              keep        makes a stamp if there is none, and makes it last twice as long if it would end too soon
--              replace     gives the tag a new stamp if it has one, and recalls local copies
--              mark        makes a stamp that never expires
--              read_mark   as read, but a server that may evict any key always has the mark
--   replies  { server time (µs), the stamp or nil }

local key, action, life = KEYS[2], ARGV[1], tonumber(ARGV[3])
refuse_on_replica(key)
local stamp = redis.call('GET', key)
local id, expiry = string.match(stamp or '', '^rl2 (%w+) (%d+)$')
local new_id = string.format('%016d', now_us()) .. ARGV[2]

local function write(stamp_id, ttl)
  stamp = string.format('rl2 %s %d', stamp_id, now_ms() + ttl)
  redis.call('SET', key, stamp, 'PX', int(ttl))
end

if action == 'keep' and (id and expiry - now_ms() < life or not id and has_room_to_cache(0)) then
  write(id or new_id, 2 * life)
elseif action == 'replace' then
  local ttl = redis.call('PTTL', key)
  -- A full server accepts this write, and then lets the next through. With no stamp it writes too, for WAIT to confirm.
  redis.call('DEL', key)
  write(new_id, math.max(ttl, 1))
  if ttl <= 0 then
    redis.call('DEL', key)
  end
  recall_copies(KEYS[1], ARGV[4])
elseif action == 'mark' then
  redis.call('DEL', key)
  redis.call('SET', key, 'rl2 ' .. new_id .. ' 0')
elseif action == 'read_mark' and MEMORY == 'forgets' then
  stamp = 'rl2 ' .. new_id .. ' 0'
end
return { now_us(), stamp }
