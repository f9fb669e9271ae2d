-- report: notes how many tasks of a client wait without an entry in the queue, and
-- reserves places for some of them. A repeat only leaves a gap between places.
--   keys     lock, queue, counts of waiters: a hash of <client> and "<count> <deadline, ms> <longest wait, ms>"
--   args     client, "<count> <lease, ms> <longest wait, ms>", "<priority> <how many places>"
--   replies  reported <the first place, or 0>, and the owner if the lock has one

-- The count and the longest wait, or zeros if the note has expired.
local function live_count(note)
  local count, deadline, waited = string.match(note, '^(%d+) (%d+) (%d+)$')
  if count and tonumber(deadline) > now_ms() then
    return tonumber(count), tonumber(waited)
  end
  return 0, 0
end

-- Other clients keep the key alive, so the counts of those that have died are removed by chance.
local function drop_dead_counts(counts)
  local some = redis.pcall('HRANDFIELD', counts, 2, 'WITHVALUES')
  for i = 1, #some, 2 do
    if live_count(some[i + 1]) == 0 then
      redis.call('HDEL', counts, some[i])
    end
  end
end

function steps.report(keys, client, note, reservation)
  local count, lease, waited = string.match(note, '^(%d+) (%d+) (%d+)$')
  local priority, places = string.match(reservation, '^(%-?%d+) (%d+)$')
  if count == '0' then
    redis.call('HDEL', keys.counts, client)
  else
    redis.call('HSET', keys.counts, client, count .. ' ' .. int(now_ms() + lease) .. ' ' .. waited)
    keep_for(keys.counts, lease)
  end
  if count == '0' or now_us() % 8 == 0 then
    drop_dead_counts(keys.counts)
  end

  local first = places ~= '0' and reserve_places(keys.queue, tonumber(priority), tonumber(places)) or 0
  if count ~= '0' or first > 0 then
    keep_reservations(keys.queue, lease, first > 0)
  elseif redis.call('PTTL', keys.counts) == -2 then
    drop_reservations(keys.queue)
  end
  local owner = open(keys.lock).owner
  return string.format('reported %d', first) .. (owner and ' ' .. owner or '')
end
