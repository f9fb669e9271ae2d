-- One stock, read at the start of a call and written back at its end, so that many steps take few commands.
--
-- The stock is a hash:
--   head         rl1 <available> <reserved> <sold> <no reservation expires before this, in ms>
--   made         the token of the call that created it
--   kept         for how long it was to be kept, in ms, or 0 for good; a stock may lack this
--   r:<id>       <state> <units> <deadline, ms> b:<buyer>
--   b:<buyer>    the units that the buyer has reserved or bought
--   a:<id>       <units> <token of the call that added them>
-- A state is r (reserved), s (sold), e (expired) or c (cancelled).
-- Beside it is a sorted set of the fields r:<id> whose state is r, scored by their deadlines.

-- How many expired reservations this call may still return. Each stock gets a few, so that all make progress.
local sweeps_left = 64

local function read_fields(stock, names)
  local values, fields = redis.call('HMGET', stock.key, unpack(names)), stock.fields
  for i = 1, #names do
    fields[names[i]] = values[i]
  end
end

-- A field that was not read ahead is read now.
local function field(stock, name)
  if stock.fields[name] == nil then
    read_fields(stock, { name })
  end
  return stock.fields[name]
end

local function set_field(stock, name, value)
  local writes = stock.writes
  stock.fields[name] = value
  writes[#writes + 1] = name
  writes[#writes + 1] = value
end

-- A stock that does not say for how long it is to be kept may have been given ten years in place of no expiry.
-- It loses those, so that no server evicts it.
local function drop_default_expiry(stock)
  local NINE_YEARS_MS = 9 * 365 * 86400000
  if not stock.fields.kept and redis.call('PTTL', stock.key) > NINE_YEARS_MS then
    redis.pcall('PERSIST', stock.key)
    redis.pcall('PERSIST', stock.expiries)
  end
end

-- `names` are the fields to read ahead, starting with "head" and "kept". Gives nil and a reply if there is no stock to use.
local function open_stock(key, expiries, names)
  local stock = { key = key, expiries = expiries, fields = {}, writes = {}, indexed = {}, settled = {} }
  read_fields(stock, names)
  local head = stock.fields.head
  local available, reserved, sold, next_expiry = string.match(head or '', '^rl1 (%d+) (%d+) (%d+) (%d+)$')
  if not available then
    refuse_on_replica(expiries)
    return nil, head and 'unreadable' or 'missing'
  end
  stock.available, stock.reserved, stock.sold = tonumber(available), tonumber(reserved), tonumber(sold)
  stock.next_expiry = tonumber(next_expiry)
  drop_default_expiry(stock)
  return stock
end

local function reservation_at(stock, id)
  local state, units, deadline, buyer = string.match(field(stock, id) or '', '^(%a) (%d+) (%d+) (.*)$')
  return state and { id = id, state = state, units = tonumber(units), deadline = tonumber(deadline), buyer = buyer }
end

-- Moves a reservation that is reserved or sold to another state, and its units with it.
local function move(stock, reservation, state)
  local units, buyer = reservation.units, reservation.buyer
  if reservation.state == 'r' then
    stock.reserved = stock.reserved - units
    stock.settled[#stock.settled + 1] = reservation.id
  else
    -- planted fault refund-stays-sold: if state == 'c' then stock.sold = stock.sold + units end
    stock.sold = stock.sold - units
  end
  if state == 's' then
    stock.sold = stock.sold + units
  else
    stock.available = stock.available + units
    set_field(stock, buyer, int(field(stock, buyer) - units))
  end
  reservation.state = state
  set_field(stock, reservation.id, state .. string.sub(stock.fields[reservation.id], 2))
end

-- The reservation of an id, if it has one. If its time is up it expires now, whether or not a sweep has reached it.
local function find_reservation(stock, id)
  local reservation = stock.fields[id] ~= false and reservation_at(stock, id)
  if reservation and reservation.state == 'r' and reservation.deadline <= now_ms() then
    move(stock, reservation, 'e')
  end
  return reservation
end

-- Whether there may be expired reservations whose units have not been returned.
local function has_expired(stock)
  return stock.reserved > 0 and stock.next_expiry <= now_ms()
end

-- Returns the units of some expired reservations. It must come before any step, since it reads fields afresh.
local function sweep(stock)
  local most = math.max(sweeps_left, 2)
  local found, ids, buyers, expired = redis.call('ZRANGE', stock.expiries, 0, most, 'WITHSCORES'), {}, {}, {}
  while #ids < most and found[2 * #ids + 1] and tonumber(found[2 * #ids + 2]) <= now_ms() do
    ids[#ids + 1] = found[2 * #ids + 1]
  end
  stock.next_expiry, stock.is_swept = tonumber(found[2 * #ids + 2]) or now_ms() + 1, true
  sweeps_left = sweeps_left - #ids
  if ids[1] then
    read_fields(stock, ids)
  end
  for _, id in ipairs(ids) do
    local reservation = reservation_at(stock, id)
    if reservation and reservation.state == 'r' then
      expired[#expired + 1], buyers[#buyers + 1] = reservation, reservation.buyer
    else
      -- A member too many goes now, since a step of this call may reserve its id and index it again.
      redis.call('ZREM', stock.expiries, id)
    end
  end
  if buyers[1] then
    read_fields(stock, buyers)
  end
  for _, reservation in ipairs(expired) do
    move(stock, reservation, 'e')
  end
end

-- Redis does not undo a script that fails. So the one write to the hash changes the stock, and the index is added to
-- before it and taken from after it: a member too many does no harm.
local function save(stock, must_write)
  local writes = stock.writes
  if not (writes[1] or stock.is_swept or must_write) then
    return refuse_on_replica(stock.expiries)
  end
  if not stock.indexed[1] or stock.settled[1] then
    -- A full server accepts this write, which changes nothing, and then lets the rest through.
    redis.call('ZREM', stock.expiries, '')
  end
  if stock.indexed[1] then
    redis.call('ZADD', stock.expiries, unpack(stock.indexed))
    local left = redis.call('PTTL', stock.expiries) == -1 and redis.call('PTTL', stock.key)
    if left and left >= 0 then
      redis.call('PEXPIRE', stock.expiries, int(math.max(left, 1)))
    end
  end
  local head = string.format('rl1 %d %d %d %d', stock.available, stock.reserved, stock.sold, stock.next_expiry)
  redis.call('HSET', stock.key, 'head', head, unpack(writes))
  if stock.settled[1] then
    redis.call('ZREM', stock.expiries, unpack(stock.settled))
  end
end
