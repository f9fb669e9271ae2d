-- The steps that change a sale as a whole. single.lua says how they are called, and each comment here what follows "ok".
-- Each names the sale or the epoch that it is for, so that a late copy spares a later one.

local MAX_ITEMS = 100000

-- adjust <made> <token> <a:id> <item> <units, which may be negative>
--   replies  1 if the token's call made the adjustment, now or already, or 0 if another did
--            other_adjustment   the id was used for another item, or another number of units
--            too_few            more would be taken out than is available and reserved
--            too_many_units | too_many_items | unknown_item <item>
function steps.adjust(made, token, id, name, units)
  local refusal = open_for_calls({ 'made', id })
  if refusal or fields.made ~= made then
    return refusal or unchanged('missing')
  elseif fields[id] then
    local earlier_units, by, earlier_name = string.match(fields[id], '^(%S+) (%S+) ?(%S*)$')
    local is_same = earlier_units == units and earlier_name == name
    return is_same and changed(by == token and 1 or 0) or unchanged('other_adjustment')
  end
  local item, count, all_units = item_named(name), size_of_sale()
  refusal = units + 0 > MAX_UNITS - all_units and 'too_many_units'
    or item and units + 0 < 0 and item.units + units < item.sold and 'too_few'
    or not item and (units + 0 < 0 and 'unknown_item ' .. name or count >= MAX_ITEMS and 'too_many_items')
  if refusal then
    return unchanged(refusal)
  end
  count_change()
  if item then
    item.units, item.is_changed = item.units + units, true
    set_field('size', string.format('%d %d', count, all_units + units))
  else
    add_item(name, units + 0, 0)
  end
  set_field(id, units .. ' ' .. token .. ' ' .. name)
  add_event('adjusted', string.sub(id, 3), '', name .. '=' .. units)
  return changed(1)
end

-- resume <epoch>
--   replies  again   the sale is in another epoch
function steps.resume(epoch)
  local refusal = open_sale({}, { seen })
  if refusal then
    return refusal
  elseif not IS_WHOLE[sale.phase] then
    return not_open()
  elseif sale.phase ~= 'open' and sale.epoch ~= epoch + 0 then
    return unchanged('again')
  elseif sale.phase ~= 'open' then
    sale.phase = 'open'
    accept_losses(seen)
  end
  return changed()
end

-- remove <made, or nothing if the sale was missing>: it leaves a mark, so that a late copy of `create` does not make the sale
-- again, and so that no client takes it for lost. The mark has the fields "made" and "epoch", and no head.
function steps.remove(made)
  local refusal = open_sale({ 'made', 'epoch' }, {})
  if refusal == 'unreadable' then
    return refusal
  elseif refusal and fields.made or not refusal and fields.made ~= made then
    touch(SALE, 'made', fields.made)
    return 'ok@'
  end
  delete_large(SALE)
  delete_large(EXPIRIES)
  delete_large(EVENTS)
  redis.call('HSET', SALE, 'made', made, 'epoch', int(math.max(sale.epoch or 0, seen.epoch)))
  redis.call('PEXPIRE', SALE, REMOVAL_MARKED_FOR_MS)
  return 'ok@'
end
