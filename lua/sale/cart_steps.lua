-- The steps on a cart. Each is given its call (see batch.lua), the field of its cart, one more field, and its lines.
-- A repeat changes nothing. Besides its own replies, each may give the state of a cart that it cannot act on:
--   reserved | confirmed | cancelled | expired | taken_out | not_found
-- and one that asks for units may give these, which record nothing except in confirm_late:
--   not_open | closed | over_limit | sold_out
--   again      it would be one of the last two, but expired carts have yet to be swept
-- A step that has recorded such a refusal gives true as a second value.

local steps = {}
local STATES = { r = 'reserved', s = 'confirmed', c = 'cancelled', e = 'expired', x = 'expired', o = 'taken_out' }
local NO_LINES = { total = 0 }
local MARK_LASTS_MS = 300000

-- Why a buyer who has the lines `had` in a cart cannot have `lines` in their place.
local function refusal_of(call, buyer, lines, had)
  local more = lines.total - had.total
  local is_over, is_short = call.limit < NEVER and more > 0 and buyer_at(buyer) + more > call.limit, false
  for i = 1, #lines do
    local item = lines[i]
    more = lines[item] - (had[item] or 0)
    if more > 0 then
      is_over = is_over or item.limit > 0 and (field(limit_field(item, buyer)) or 0) + more > item.limit
      is_short = is_short or more > available(item)
    end
  end
  return (is_over or is_short) and (has_expired() and 'again' or is_over and 'over_limit' or 'sold_out')
end

-- reserve: the second field is b:<buyer>.
--   replies  mismatch   the id's cart is another buyer's, or has other lines
function steps.reserve(call, id, buyer, lines)
  local earlier = find_cart(id)
  if earlier then
    local is_same = earlier.lines == '' or earlier.lines == lines.text and earlier.buyer == buyer
    return is_same and STATES[earlier.state] or 'mismatch'
  end
  local refusal = call.outside_hours or refusal_of(call, buyer, lines, NO_LINES)
  if refusal then
    return refusal
  end
  -- Steps with equal calls share these, since writing numbers is slow.
  if not call.deadline then
    call.deadline = now_ms() + math.min(call.hold_for, call.max_hold)
    call.score = int(call.deadline)
    call.times = '  ' .. call.score .. ' ' .. int(now_ms()) .. ' '
  end
  sale.grows = true
  count_as('reserved', lines, 1)
  count_for_buyer(buyer, lines, 1, id)
  set_field(id, 'r ' .. lines.text .. call.times .. buyer)
  index_cart(id, call.deadline, call.score)
  add_cart_event('reserved', id, buyer, lines.text)
  return 'reserved'
end

-- change: a cart may always give units back, even outside the sale's hours.
function steps.change(call, id, _, lines)
  local cart = find_cart(id)
  if not cart or cart.state ~= 'r' or cart.lines == lines.text then
    return cart and STATES[cart.state] or 'not_found'
  end
  local had = parse_lines(cart.lines)
  for _, item in ipairs(lines) do
    if call.outside_hours and lines[item] > (had[item] or 0) then
      return call.outside_hours
    end
  end
  local refusal = refusal_of(call, cart.buyer, lines, had)
  if refusal then
    return refusal
  end
  count_as('reserved', had, -1)
  count_for_buyer(cart.buyer, had, -1)
  count_as('reserved', lines, 1)
  count_for_buyer(cart.buyer, lines, 1)
  cart.lines = lines.text
  store_cart(cart)
  add_cart_event('changed', id, cart.buyer, lines.text)
  return 'reserved'
end

-- extend: the call's span says for how long from now.
function steps.extend(call, id)
  local cart = find_cart(id)
  if cart and cart.state == 'r' then
    cart.began = cart.began > 0 and cart.began or now_ms()
    local deadline = math.min(now_ms() + call.span, cart.began + call.max_hold)
    if deadline > cart.deadline then
      cart.deadline = deadline
      store_cart(cart)
      index_cart(id, deadline)
    end
  end
  return cart and STATES[cart.state] or 'not_found'
end

local function sell(cart, lines)
  count_as('sold', lines, 1)
  set_state(cart, 's')
  add_cart_event('confirmed', cart.id, cart.buyer, cart.lines)
end

local function confirm(call, id, paid_for, takes_expired)
  local cart = find_cart(id)
  if not cart then
    return 'not_found'
  elseif paid_for.text ~= '' and cart.lines ~= '' and paid_for.text ~= cart.lines then
    return 'mismatch'
  end
  local lines = parse_lines(cart.lines)
  -- planted fault expired-is-confirmed: if cart.state == 'e' then sell(cart, lines) end
  if cart.state == 'r' then
    for _, item in ipairs(lines) do
      if item.sold + lines[item] > item.units then
        end_cart(cart, 'o', 'cancelled')
        return 'taken_out'
      end
    end
    count_as('reserved', lines, -1)
    settled[#settled + 1] = id
    sell(cart, lines)
  elseif cart.state == 'e' and takes_expired then
    local refusal = refusal_of(call, cart.buyer, lines, NO_LINES)
    if refusal then
      if refusal ~= 'again' then
        set_state(cart, 'x')
      end
      return refusal, refusal ~= 'again'
    end
    count_for_buyer(cart.buyer, lines, 1)
    sell(cart, lines)
  end
  return STATES[cart.state]
end

-- confirm: with no lines it takes the cart as it is.
--   replies  mismatch   the cart has other lines
function steps.confirm(call, id, _, lines)
  return confirm(call, id, lines, false)
end

-- confirm_late: the same, but it also takes the units of an expired cart again. If they are not to be had, the cart ends
-- for good. Its payment is then refunded, and a second report of that payment must not buy the units after all.
function steps.confirm_late(call, id, _, lines)
  return confirm(call, id, lines, true)
end

-- cancel: an id that has no cart gets a mark for a while, in case its reserve is still to come.
function steps.cancel(_, id)
  local cart = find_cart(id)
  if not cart then
    sale.grows = true
    set_field(id, string.format('c 0 %d b:', now_ms() + MARK_LASTS_MS))
    index_cart(id, now_ms() + MARK_LASTS_MS)
    return 'cancelled'
  elseif cart.state == 'r' then
    end_cart(cart, 'c', 'cancelled')
  elseif cart.state == 'e' then
    set_state(cart, 'x')
  end
  return STATES[cart.state]
end

-- refund: the second field is f:<refund id>.
--   replies  refunded             now or already
--            mismatch             the refund's id was used for another cart, or other lines
--            over_refund <item>   the cart has not bought so many, or has had them refunded
function steps.refund(_, id, refund_field, lines)
  local earlier = field(refund_field)
  if earlier then
    return earlier == lines.text .. ' ' .. id and 'refunded' or 'mismatch'
  end
  local cart = find_cart(id)
  return not cart and 'not_found' or refund(cart, refund_field, lines) or 'refunded'
end
