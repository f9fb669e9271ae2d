-- The steps that look at a sale. single.lua says how they are called, and each comment here what follows "ok".

local PAGE = 250

-- summary: it answers in any phase.
--   replies  phase, made, epoch, terms or nil, number of events, { the last event of each consumer }
function steps.summary()
  local refusal = open_sale({ 'made' }, { seen })
  if refusal then
    return refusal
  end
  local positions = {}
  for consumer in string.gmatch(sale.consumers, '[^&]+') do
    positions[#positions + 1] = field('c:' .. consumer)
  end
  return unchanged('ok', sale.phase, fields.made, sale.epoch, fields.terms, sale.event_count, positions)
end

-- What each item has in its field; or nil and a refusal.
local function describe_items(names)
  local unread, described = {}, {}
  for i = 1, #names do
    unread[i] = 'i:' .. names[i]
  end
  read_fields(unread)
  for i = 1, #names do
    local item = item_named(names[i])
    if not item then
      return nil, 'unknown_item ' .. names[i]
    end
    described[i] = item_text(item)
  end
  return described
end

-- counts <"exact", or anything else to answer with expired carts unswept> <item>..
--   replies  { for each item, what ledger.lua has in its field }
function steps.counts(mode, ...)
  local refusal = open_for_calls()
  if refusal then
    return refusal
  elseif has_expired() then
    sweep(mode == 'exact' and SWEPT_BY_A_STEP or SWEPT_BY_A_STEP / 4)
  end
  local described, unknown = describe_items({ ... })
  return unchanged(unknown or mode == 'exact' and has_expired() and 'again' or 'ok', described or {})
end

-- items <number of the first>: one page of the items, in any phase.
--   replies  { their names }, { what `counts` gives for each }
function steps.items(first)
  local refusal = open_sale({ 'size' }, { seen })
  if refusal then
    return refusal
  elseif sale.phase == 'open' and has_expired() then
    sweep(SWEPT_BY_A_STEP)
    if has_expired() then
      return unchanged('again')
    end
  end
  local numbered, names = {}, {}
  for number = first + 0, math.min(first + PAGE - 1, (size_of_sale())) do
    numbered[#numbered + 1] = 'n:' .. int(number)
  end
  read_fields(numbered)
  for i = 1, #numbered do
    names[i] = fields[numbered[i]]
  end
  return unchanged('ok', names, (describe_items(names)))
end

-- The next three each give: the time, a cursor for the next page or nothing, { the field of a cart, its value, .. }

-- get <r:id>
function steps.get(id)
  return open_for_calls({ id }) or unchanged('ok', now_ms(), '', fields[id] and { id, fields[id] } or {})
end

-- of_buyer <b:buyer> <cursor, or nothing>: the latest cart comes first.
--   replies  unindexed   the stock was made in format version 1, so only `list` finds all of a buyer's carts
function steps.of_buyer(buyer, cursor)
  local refusal = open_for_calls({ buyer })
  if refusal or not fields.terms then
    return refusal or unchanged('unindexed')
  end
  local id, found = cursor ~= '' and cursor or select(2, buyer_at(buyer)), {}
  while id ~= '' and #found < 2 * PAGE and field(id) do
    found[#found + 1] = id
    found[#found + 1] = fields[id]
    id = field('p:' .. id) or ''
  end
  return unchanged('ok', now_ms(), #found == 2 * PAGE and id or '', found)
end

-- list <cursor, or nothing>
function steps.list(cursor)
  local refusal = open_for_calls()
  if refusal then
    return refusal
  end
  local page = redis.call('HSCAN', SALE, cursor ~= '' and cursor or 0, 'MATCH', 'r:*', 'COUNT', 400)
  return unchanged('ok', now_ms(), page[1] ~= '0' and page[1] or '', page[2])
end
