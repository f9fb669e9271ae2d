-- The steps on a stock. Each is given the stock, its terms, and its two fields. A repeat changes nothing.

local steps = {}
local STATES = { r = 'reserved', s = 'confirmed', e = 'expired', c = 'cancelled' }
local MAX_UNITS = 2 ^ 53 - 1

-- reserve <units> <limit for each buyer, or 0> <held for, ms>
--   fields   r:<id>, b:<buyer>
--   replies  reserved | confirmed | expired | cancelled   the state of the id's first reservation
--            mismatch     that was for another buyer, or for another number of units
--            over_limit | sold_out                         nothing is recorded
--            again        it would be one of those two, but expired reservations have yet to be returned
function steps.reserve(stock, terms, id, buyer)
  local units, earlier = terms.units, find_reservation(stock, id)
  if earlier then
    local is_same = earlier.units == 0 or earlier.units == units and earlier.buyer == buyer
    return is_same and STATES[earlier.state] or 'mismatch'
  end
  local held = stock.fields[buyer]
  local total = held and held + units or units
  local refusal = terms.limit > 0 and total > terms.limit and 'over_limit' or units > stock.available and 'sold_out'
  if refusal then
    return has_expired(stock) and 'again' or refusal
  end
  -- Steps with equal terms share these, since writing numbers is slow.
  if not terms.deadline then
    terms.deadline = now_ms() + terms.hold_for
    terms.score, terms.units_text = int(terms.deadline), int(units)
    terms.record = 'r ' .. terms.units_text .. ' ' .. terms.score .. ' '
  end
  if stock.reserved == 0 or terms.deadline < stock.next_expiry then
    stock.next_expiry = terms.deadline
  end
  stock.available, stock.reserved = stock.available - units, stock.reserved + units
  set_field(stock, id, terms.record .. buyer)
  set_field(stock, buyer, held and int(total) or terms.units_text)
  local indexed = stock.indexed
  indexed[#indexed + 1] = terms.score
  indexed[#indexed + 1] = id
  return 'reserved'
end

-- confirm
--   fields   r:<id>
--   replies  confirmed | expired | cancelled | not_found
function steps.confirm(stock, _, id)
  local reservation = find_reservation(stock, id)
  -- planted fault expired-is-confirmed: if reservation and reservation.state == 'e' then move(stock, reservation, 's') end
  if reservation and reservation.state == 'r' then
    move(stock, reservation, 's')
  end
  return reservation and STATES[reservation.state] or 'not_found'
end

-- cancel: an id that has no reservation gets a cancelled one of no units, in case its reserve is still to come.
--   fields   r:<id>
--   replies  cancelled | expired
function steps.cancel(stock, _, id)
  local reservation = find_reservation(stock, id)
  if not reservation then
    set_field(stock, id, 'c 0 0 b:')
  elseif reservation.state == 'e' then
    return 'expired'
  elseif reservation.state ~= 'c' then
    move(stock, reservation, 'c')
  end
  return 'cancelled'
end

-- add <units>
--   fields   a:<id>, and in place of a second field "<token of the call> <token that made the stock>"
--   replies  added        by this call, now or already
--            repeated     by another call
--            mismatch     another call added another number of units
--            too_many     the stock would pass 2^53 - 1
--            missing      the request is late, and the stock that it was for has been replaced
function steps.add(stock, terms, id, tokens)
  local token, maker = string.match(tokens, '^(%S+) (%S+)$')
  local units, by = string.match(stock.fields[id] or '', '^(%d+) (.*)$')
  if field(stock, 'made') ~= maker then
    return 'missing'
  elseif units then
    return tonumber(units) ~= terms.units and 'mismatch' or by == token and 'added' or 'repeated'
  elseif terms.units > MAX_UNITS - (stock.available + stock.reserved + stock.sold) then
    return 'too_many'
  end
  stock.available = stock.available + terms.units
  set_field(stock, id, int(terms.units) .. ' ' .. token)
  return 'added'
end

-- count
--   replies  counts <available> <reserved> <sold>
--            again        expired reservations have yet to be returned
function steps.count(stock)
  return has_expired(stock) and 'again' or string.format('counts %d %d %d', stock.available, stock.reserved, stock.sold)
end
