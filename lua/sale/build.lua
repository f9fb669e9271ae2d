-- The steps that create and rebuild a sale. single.lua says how they are called, and each comment here what follows "ok".
--
-- A large sale is loaded in parts, so that no script takes long. The parts are numbered, so that none is loaded twice or missed.
--   parts    <how many are loaded> <how many there are> <a digest of the items>
--   fence    that of the latest rebuild's lock
-- A part is its items, as <item>=<units>=<limit>&.., and then four arguments for each entry:
--   an order        nothing, r:<id>, b:<buyer>, lines
--   a refund        f:<refund id>, r:<id>, nothing, lines
--   an adjustment   a:<id>, item, nothing, units; the item's units include it already

-- Starts an empty ledger. A consumer that `positions` does not name has had every event so far.
local function begin_ledger(phase, token, terms, keep_for, part_count, digest, positions)
  sale.phase, sale.next_expiry, sale.keep_for = phase, NEVER, keep_for ~= '0' and keep_for
  parse_terms(terms)
  for consumer in string.gmatch(sale.consumers, '[^&]+') do
    set_field('c:' .. consumer, positions[consumer] or string.format('%d-%d', sale.epoch, sale.event_count))
  end
  set_field('terms', terms)
  set_field('made', token)
  set_field('size', '0 0')
  set_field('parts', '0 ' .. part_count .. ' ' .. digest)
end

local function load_entries(words)
  local buyers = {}
  for i = 1, #words, 4 do
    buyers[#buyers + 1] = words[i + 2]
  end
  read_fields(buyers)
  for i = 1, #words, 4 do
    local own_field, id, buyer, text = words[i], words[i + 1], words[i + 2], words[i + 3]
    if own_field == '' then
      count_as('sold', parse_lines(text), 1)
      count_for_buyer(buyer, parse_lines(text), 1, id)
      set_field(id, 's ' .. text .. '  0 0 ' .. buyer)
    elseif string.sub(own_field, 1, 2) == 'f:' then
      refund(cart_at(id), own_field, parse_lines(text))
    else
      set_field(own_field, text .. ' - ' .. id)
    end
  end
end

-- Loads the part that is next, and opens the sale if that is the last. Gives false if an earlier part is missing.
local function load_part(number, new_items, ...)
  local loaded, part_count, digest = string.match(field('parts'), '^(%d+) (%d+) (%S*)$')
  if number + 0 ~= loaded + 1 then
    return number + 0 <= loaded + 0
  end
  sale.grows = true
  for name, units, limit in string.gmatch(new_items, '([^&=]*)=(%d+)=(%d+)') do
    add_item(name, units + 0, limit + 0)
  end
  load_entries({ ... })
  set_field('parts', number .. ' ' .. part_count .. ' ' .. digest)
  if number == part_count then
    local was_rebuilt = sale.phase == 'loading'
    sale.phase = 'open'
    if was_rebuilt then
      add_event('rebuilt', '', '', '')
    end
  end
  count_change()
  return true
end

-- The index and the stream may be left of a sale that was evicted. A key of another type fails here, and is left alone.
local function begin_history()
  sale.phase, sale.epoch, sale.changes, sale.event_count, sale.next_expiry = 'broken', 0, 0, 0, NEVER
  if redis.call('ZCOUNT', EXPIRIES, 0, '+inf') > 0 then
    delete_large(EXPIRIES)
  end
  if redis.call('TYPE', EVENTS).ok ~= 'none' and redis.call('XLEN', EVENTS) then
    delete_large(EVENTS)
  end
  -- The mark of a removal has an expiry, which the new sale must not inherit.
  if fields.made then
    redis.call('DEL', SALE)
  end
  begin_epoch(math.max(tonumber(fields.epoch or 0), seen.epoch))
  set_field('born', int(sale.epoch))
end

-- create <token> <terms> <kept for, or 0 for good> <number of parts> <digest> <the items of the first part>
--   replies  made, and 1 if more parts are to be loaded; any call that has the same items may load them
--            other_items   another call has begun to create it with those
--            too_late      it is missing after its opening time
--            lost          it is missing, although the client has seen it
function steps.create(token, terms, keep_for, part_count, digest, first_items)
  local refusal = open_sale({ 'made', 'epoch' }, { seen })
  if refusal == 'unreadable' then
    return refusal
  elseif not refusal and sale.phase == 'creating' then
    return string.match(field('parts'), '%S*$') == digest and changed(fields.made, 1) or unchanged('other_items')
  elseif not refusal then
    return sale.phase == 'open' and changed(fields.made, 0) or not_open()
  elseif fields.made == token then
    touch(SALE, 'made', token)
    return { 'ok@', token, 0 }
  end
  parse_terms(terms)
  local was_removed = fields.made
  if sale.opens_at > 0 and sale.opens_at <= now_ms() then
    return 'too_late'
  elseif not was_removed and now_ms() < seen.vouched_until then
    return 'lost'
  end
  begin_history()
  if was_removed then
    set_field('accepted', int(sale.epoch))
  end
  begin_ledger('creating', token, terms, keep_for, part_count, digest, {})
  load_part('1', first_items)
  return changed(token, sale.phase == 'creating' and 1 or 0)
end

-- load <made> <number of the part> <the part>
--   replies  superseded   the sale has been removed, or is being built by another call
function steps.load(made, ...)
  local refusal = open_sale({ 'made', 'parts', 'size' }, { seen })
  if refusal then
    return refusal
  elseif sale.phase == 'stopped' or sale.phase == 'broken' then
    return not_open()
  end
  return fields.made == made and load_part(...) and changed() or unchanged('superseded')
end

-- close <fence>: begins a rebuild, in any phase. A sale that is missing gets a ledger with nothing in it.
--   replies  1 if it was open until now, its consumers
--            superseded   a later rebuild has begun
function steps.close(fence)
  local refusal = open_sale({ 'made', 'epoch', 'fence' }, { seen })
  if refusal == 'unreadable' then
    return refusal
  elseif refusal then
    begin_history()
    parse_terms('0 0 0 0 0 ')
    set_field('made', '')
  end
  local latest, was_open = tonumber(fields.fence or 0), sale.phase == 'open'
  if latest > fence + 0 then
    return unchanged('superseded')
  elseif latest < fence + 0 then
    sale.phase = IS_WHOLE[sale.phase] and 'closed' or 'broken'
    accept_losses(seen)
    set_field('fence', fence)
  end
  return changed(was_open and 1 or 0, sale.consumers)
end

-- empty <fence> <token> <terms> <kept for, or 0 for good> <number of parts>: deletes all but the events and the consumers'
-- places in them.
--   replies  superseded   the sale has been resumed, or a later rebuild has begun
function steps.empty(fence, token, terms, keep_for, part_count)
  local refusal = open_sale({ 'made', 'fence' }, { seen })
  if refusal or fields.made == token then
    return refusal or changed()
  elseif sale.phase == 'stopped' then
    return not_open()
  elseif fields.fence ~= fence or sale.phase ~= 'closed' and sale.phase ~= 'broken' then
    return unchanged('superseded')
  end
  local positions, keeps_events = {}, false
  parse_terms(terms)
  for consumer in string.gmatch(sale.consumers, '[^&]+') do
    positions[consumer] = field('c:' .. consumer)
    keeps_events = keeps_events or positions[consumer]
  end
  delete_large(SALE)
  delete_large(EXPIRIES)
  if keeps_events then
    redis.call('PERSIST', EVENTS)
  else
    delete_large(EVENTS)
  end
  accept_losses(seen)
  set_field('fence', fence)
  begin_ledger('loading', token, terms, keep_for, part_count, '', positions)
  return changed()
end
