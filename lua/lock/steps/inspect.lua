-- inspect: one page of who holds a lock and who waits for it.
--   keys     lock, queue, counts of waiters
--   args     about how many holders and how many waiters; then a cursor for each,
--            which is "first" for the first page and "none" to list none
--   replies  a list of
--              foreign <ms left, or -1> <type of the key>
--              redisson <hold count> <owner>, after that, if the key is a lock that Java holds
--              holder <ms left> <fence> <hold>, or "retainer" if its client retains the lock
--              waiter <priority> <stamp> <hold>
--              unlisted <count> <longest wait, ms>, for those that clients have reported; only on the first page
--              more <cursor of holders> <cursor of waiters>, unless this is the last page

local function list_holders(lines, keys, size, cursor)
  local key = keys.lock
  local lock = open(key)
  if lock.foreign then
    lines[1] = string.format('foreign %d %s', redis.call('PTTL', key), lock.foreign)
    for owner, count in pairs(redisson_owners(key, lock)) do
      lines[#lines + 1] = 'redisson ' .. count .. ' ' .. owner
    end
  end
  -- A cursor starts with its key type, since the lock may have changed hands since the last page.
  local key_type = lock.layout == layouts.hash and 'hash:' or 'zset:'
  local position = string.match(cursor, '^' .. key_type .. '(.*)$')
  if not lock.layout or not (position or cursor == 'first') then
    return nil
  end
  local holds, next_position = lock.layout.page(lock, size, position)
  for _, held in ipairs(holds) do
    -- A mutex that someone has made permanent has -1 left.
    if held.left > 0 or lock.layout == layouts.string then
      local what = is_retaining(keys.queue, held.token) and 'retainer' or 'holder'
      lines[#lines + 1] = string.format('%s %d %d ', what, held.left, held.fence) .. held.text
    end
  end
  return next_position and key_type .. next_position
end

local function list_waiters(lines, queue, size, cursor)
  local entries, next_cursor = score_page(queue, cursor == 'first' and 1 or cursor, '+inf', size + 1)
  for i = 1, #entries, 2 do
    local waiter = parse_waiter(entries[i], entries[i + 1])
    if waiter.left > 0 then
      local priority = waiter.service == 'wake' and 0 or 1000 - math.floor(waiter.place / PRIORITY_BAND)
      lines[#lines + 1] = string.format('waiter %d %s ', priority, waiter.stamp) .. waiter.hold.text
    end
  end
  return next_cursor
end

local function count_unlisted(lines, counts)
  local fields, total, longest = redis.call('HGETALL', counts), 0, 0
  for i = 2, #fields, 2 do
    local count, waited = live_count(fields[i])
    total, longest = total + count, math.max(longest, waited)
  end
  if total > 0 then
    lines[#lines + 1] = string.format('unlisted %d %d', total, longest)
  end
end

function steps.inspect(keys, size, holders_cursor, waiters_cursor)
  refuse_on_replica(keys.lock)
  local lines = {}
  local holders = holders_cursor ~= 'none' and list_holders(lines, keys, tonumber(size), holders_cursor)
  local waiters = waiters_cursor ~= 'none' and list_waiters(lines, keys.queue, tonumber(size), waiters_cursor)
  if waiters_cursor == 'first' then
    count_unlisted(lines, keys.counts)
  end
  if holders or waiters then
    lines[#lines + 1] = 'more ' .. (holders or 'none') .. ' ' .. (waiters or 'none')
  end
  return lines
end
