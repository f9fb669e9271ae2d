-- A stock of format version 1. It differs from ledger.lua in that it has no terms, no history and no lists of its buyers'
-- carts, and its counts are in its head:
--   head     rl1 <available> <reserved> <sold> <no reservation expires before this, in ms>
--   kept     for how long it was to be kept, in ms, or 0 for good; it may lack this
--   r:<id>   <state> <units> <deadline, ms> b:<buyer>, which carts.lua reads as it is
-- Its first change gives it the present head. A call that only looks at it leaves it as it was.

-- Gives false if the head is of neither format.
local function read_format_1(head)
  local free, reserved, sold, next_expiry = string.match(head, '^rl1 (%d+) (%d+) (%d+) (%d+)$')
  if not free then
    return false
  end
  local item = { name = '', units = free + reserved + sold, reserved = reserved + 0, sold = sold + 0, limit = 0 }
  items[''], fields['n:1'], fields.size = item, '', '1 ' .. int(item.units)
  sale.phase, sale.epoch, sale.changes, sale.event_count = 'open', 0, 0, 0
  sale.next_expiry = item.reserved > 0 and next_expiry + 0 or NEVER

  function sale.format_1_head()
    return string.format('rl1 %d %d %d %d', available(item), item.reserved, item.sold, sale.next_expiry)
  end

  function sale.upgrade()
    sale.format_1_head, sale.upgrade, item.is_changed = nil, nil, true
    set_field('n:1', fields['n:1'])
    set_field('size', fields.size)
  end

  -- A stock that does not say for how long it is to be kept may have been given ten years in place of no expiry.
  -- It loses those, so that no server evicts it.
  local NINE_YEARS_MS = 9 * 365 * 86400000
  if not field('kept') and redis.call('PTTL', SALE) > NINE_YEARS_MS then
    redis.pcall('PERSIST', SALE)
    redis.pcall('PERSIST', EXPIRIES)
  end
  return true
end
