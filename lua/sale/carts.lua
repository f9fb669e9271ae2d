-- Carts, and how their units move. Their fields in the hash of ledger.lua:
--   r:<id>                  <state> <lines> <refunded lines> <deadline> <when it was reserved> b:<buyer>
--                           c 0 <deadline> b:      the mark of an id that was cancelled before it was reserved
--   b:<buyer>               <units reserved or bought> r:<id of the latest cart>
--   p:r:<id>                r:<id> of the same buyer's cart before this one, if there is one
--   l:<item> b:<buyer>      the buyer's units of an item that has a limit of its own
--   f:<refund id>           <lines> r:<id>
-- Lines are <item>=<units>&<item>=<units>, sorted by item, so equal lines are equal text.
-- A state is r (reserved), s (sold), c (cancelled), e (expired), x (expired, and then cancelled or refused), or o (its
-- units were taken out before it was paid for).

local known_lines = {}

-- A list of the items, which also maps each to its units. `unknown` names an item that the sale does not have.
local function parse_lines(text)
  local lines = known_lines[text]
  if lines then
    return lines
  end
  lines = { text = text, total = 0 }
  for name, units in string.gmatch(text, '([^&=]*)=(%d+)') do
    local item = item_named(name)
    if item then
      lines[#lines + 1], lines[item], lines.total = item, units + 0, lines.total + units
    else
      lines.unknown = name
    end
  end
  known_lines[text] = lines
  return lines
end

local function cart_at(id)
  local stored = field(id) or ''
  local state, lines, refunded, deadline, began, buyer = string.match(stored, '^(%a) (%S*=%d+) (%S*) (%d+) (%d+) (.*)$')
  if not state then
    local units
    state, units, deadline, buyer = string.match(stored, '^(%a) (%d+) (%d+) (.*)$')
    lines, refunded, began = state and (units == '0' and '' or '=' .. units), '', 0
  end
  return state and { id = id, state = state, lines = lines, refunded = refunded, deadline = deadline + 0, began = began + 0, buyer = buyer }
end

local function store_cart(cart)
  local times = string.format(' %d %d ', cart.deadline, cart.began)
  set_field(cart.id, cart.state .. ' ' .. cart.lines .. ' ' .. cart.refunded .. times .. cart.buyer)
end

local function index_cart(id, deadline, score)
  local count = #indexed
  indexed[count + 1], indexed[count + 2] = score or int(deadline), id
  if deadline < sale.next_expiry then
    sale.next_expiry = deadline
  end
end

local function add_cart_event(kind, id, buyer, lines, ...)
  if sale.consumers ~= '' then
    add_event(kind, string.sub(id, 3), string.sub(buyer, 3), lines, ...)
  end
end

-- Adds the lines to each item's count of `reserved` or `sold` units. A `sign` of -1 takes them off.
local function count_as(count, lines, sign)
  for i = 1, #lines do
    local item = lines[i]
    item[count], item.is_changed = item[count] + sign * lines[item], true
  end
end

-- The units that a buyer has, and the field of the latest cart or nothing.
local function buyer_at(buyer)
  local stored = field(buyer)
  if not stored then
    return 0, ''
  end
  local units, latest = string.match(stored, '^(%d+) ?(.*)$')
  return units + 0, latest
end

local function limit_field(item, buyer)
  return 'l:' .. item.name .. ' ' .. buyer
end

-- Counts the lines towards the buyer's limits, or takes them off. `new_cart` is the field of a cart to add to the buyer's list.
local function count_for_buyer(buyer, lines, sign, new_cart)
  local units, latest = buyer_at(buyer)
  if new_cart and latest ~= '' then
    set_field('p:' .. new_cart, latest)
  end
  latest = new_cart or latest
  lines.total_text = lines.total_text or int(lines.total)
  units = units == 0 and lines.total_text or int(units + sign * lines.total)
  set_field(buyer, latest == '' and units or units .. ' ' .. latest)
  for i = 1, #lines do
    if lines[i].limit > 0 then
      local name = limit_field(lines[i], buyer)
      set_field(name, int((field(name) or 0) + sign * lines[lines[i]]))
    end
  end
end

local function set_state(cart, state)
  cart.state = state
  set_field(cart.id, state .. string.sub(fields[cart.id], 2))
end

-- Ends a cart that is reserved, and returns its units.
local function end_cart(cart, state, event)
  local lines = parse_lines(cart.lines)
  count_as('reserved', lines, -1)
  count_for_buyer(cart.buyer, lines, -1)
  set_state(cart, state)
  settled[#settled + 1] = cart.id
  add_cart_event(event, cart.id, cart.buyer, cart.lines)
end

-- The cart of an id, if it has one. If its time is up it expires now, whether or not a sweep has reached it.
local function find_cart(id)
  local cart = fields[id] ~= false and cart_at(id)
  if cart and cart.state == 'r' and cart.deadline <= now_ms() then
    end_cart(cart, 'e', 'expired')
  end
  return cart
end

-- Returns the units of up to `most` expired carts, and deletes the marks whose time is up. It must come before any step.
local function sweep(most)
  local found, ids = redis.call('ZRANGE', EXPIRIES, 0, most, 'WITHSCORES'), {}
  while #ids < most and found[2 * #ids + 1] and tonumber(found[2 * #ids + 2]) <= now_ms() do
    ids[#ids + 1] = found[2 * #ids + 1]
  end
  read_fields(ids)
  local swept, lines_left = 0, 4 * most
  while swept < #ids and lines_left > 0 do
    swept = swept + 1
    local id = ids[swept]
    local cart = cart_at(id)
    if cart and cart.state == 'r' then
      lines_left = lines_left - #parse_lines(cart.lines)
      end_cart(cart, 'e', 'expired')
    else
      -- This goes now and not in `save`, since a step of this call may reserve the id and index it again.
      if cart and cart.lines == '' then
        redis.call('HDEL', SALE, id)
        fields[id] = false
      end
      redis.call('ZREM', EXPIRIES, id)
    end
  end
  sale.next_expiry, sale.is_swept = tonumber(found[2 * swept + 2]) or NEVER, true
end

-- Puts units of a sold cart back on sale. Gives a refusal if the cart does not have so many left.
local function refund(cart, refund_field, lines)
  local bought, before, after = parse_lines(cart.lines), parse_lines(cart.refunded), {}
  for _, item in ipairs(lines) do
    if cart.state ~= 's' or lines[item] + (before[item] or 0) > (bought[item] or 0) then
      return 'over_refund ' .. item.name
    end
  end
  for _, item in ipairs(bought) do
    if lines[item] or before[item] then
      after[#after + 1] = item.name .. '=' .. int((lines[item] or 0) + (before[item] or 0))
    end
  end
  -- planted fault refund-stays-sold: count_as('sold', lines, 1)
  count_as('sold', lines, -1)
  count_for_buyer(cart.buyer, lines, -1)
  cart.refunded = table.concat(after, '&')
  store_cart(cart)
  set_field(refund_field, lines.text .. ' ' .. cart.id)
  add_cart_event('refunded', cart.id, cart.buyer, lines.text, 'refund', string.sub(refund_field, 3))
end
