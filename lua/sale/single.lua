-- The start of a script that runs one step on a sale. The step is a function in `steps`, which is given the arguments.
--   keys     those of ledger.lua
--   args     the name of the step, the client's stamp, and then the step's own
--   replies  a list. It starts with "ok" or a refusal, which has a stamp after it if it reports a change.
--            missing | unreadable | stopped | broken | rebuilding
--            again      expired carts have yet to be swept

local steps, seen = {}, parse_stamp(ARGV[2])
local SWEPT_BY_A_STEP = 256

-- Gives a refusal unless the sale is there and open.
local function open_for_calls(names)
  return open_sale(names or {}, { seen }) or sale.phase ~= 'open' and not_open()
end

-- The reply of a step that reports a change, with any further values.
local function changed(...)
  save(true)
  return { 'ok' .. stamp(), ... }
end

-- The same for one that does not. It may still have swept, or begun an epoch.
local function unchanged(word, ...)
  save(false)
  return { word, ... }
end

local function size_of_sale()
  local count, units = string.match(field('size') or '0 0', '^(%d+) (%d+)$')
  return count + 0, units + 0
end

local function add_item(name, units, limit)
  local count, all_units = size_of_sale()
  items[name] = { name = name, units = units, reserved = 0, sold = 0, limit = limit, is_changed = true }
  set_field('n:' .. int(count + 1), name)
  set_field('size', string.format('%d %d', count + 1, all_units + units))
end
