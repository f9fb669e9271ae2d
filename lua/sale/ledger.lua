-- One sale, read at the start of a call and written back at its end, so that many steps take few commands.
--   keys     the sale, its index of expiries, its stream of events
--
-- The sale is a hash. Times are in ms. Items and consumers are escaped as in a URL, and a stock's one item has no name.
--   head           rl2 <phase> <epoch> <number of changes> <number of events> <nothing expires before this time>
--   terms          <limit for each buyer> <hold for> <longest hold> <opens at> <closes at> <consumer>&<consumer>; 0 is unset
--   made           the token of the call that created it, or last rebuilt it
--   size           <number of items> <units of them all>
--   n:<number>     the name of an item, from 1 on
--   i:<item>       <units put in> <reserved> <sold> <limit for each buyer, or 0>
--   a:<id>         <units> <token of the call> <item>, for an adjustment
--   c:<consumer>   the id of the last event that it has had
-- carts.lua, history.lua and build.lua describe the other fields, and format_1.lua an earlier layout.
--
-- A phase is one of these. The ledger is whole in the first three.
--   open       calls are served
--   stopped    it may have gone back in time
--   closed     a rebuild is reading the orders
--   creating   a creation has more parts to load
--   loading    a rebuild has more parts to load
--   broken     only a rebuild can open it
--
-- The index is a sorted set of the fields of carts, scored by when the sweep must look at them.
-- An event's id is <epoch>-<its number>.

local SALE, EXPIRIES, EVENTS = KEYS[1], KEYS[2], KEYS[3]
-- Lua counts exactly only so far.
local MAX_UNITS, NEVER = 2 ^ 53 - 1, 2 ^ 53 - 1
local IS_WHOLE = { open = true, stopped = true, closed = true }
-- `unpack` takes a few thousand values at most. This is even, so that pairs stay together.
local PIECE = 2000

-- The head and the terms, as numbers and words.
local sale = {}
-- What has been read, by its field, and the items by their names.
local fields, items = {}, {}
-- What `save` is to write: fields and values, scores and members, members to remove, and the words of each event.
local writes, indexed, settled, events = {}, {}, {}, {}

local function read_fields(names)
  for first = 1, #names, PIECE do
    local values = redis.call('HMGET', SALE, unpack(names, first, math.min(first + PIECE - 1, #names)))
    for i = 1, #values do
      if fields[names[first + i - 1]] == nil then
        fields[names[first + i - 1]] = values[i]
      end
    end
  end
end

-- A field that was not read ahead is read now. One that does not exist is false.
local function field(name)
  if fields[name] == nil then
    fields[name] = redis.call('HGET', SALE, name)
  end
  return fields[name]
end

local function set_field(name, value)
  local count = #writes
  fields[name], writes[count + 1], writes[count + 2] = value, name, value
end

-- Nil if the sale has no such item. `save` writes it back if it is marked `is_changed`.
local function item_named(name)
  if not items[name] then
    local units, reserved, sold, limit = string.match(field('i:' .. name) or '', '^(%d+) (%d+) (%d+) (%d+)$')
    items[name] = units and { name = name, units = units + 0, reserved = reserved + 0, sold = sold + 0, limit = limit + 0 }
  end
  return items[name]
end

local function item_text(item)
  return string.format('%d %d %d %d', item.units, item.reserved, item.sold, item.limit)
end

-- It is negative while units are owed.
local function available(item)
  return item.units - item.reserved - item.sold
end

local function parse_terms(text)
  local limit, hold_for, max_hold, opens_at, closes_at, consumers = string.match(text, '^(%d+) (%d+) (%d+) (%d+) (%d+) (%S*)$')
  sale.limit, sale.hold_for, sale.max_hold = limit + 0, hold_for + 0, max_hold + 0
  sale.opens_at, sale.closes_at, sale.consumers = opens_at + 0, closes_at + 0, consumers
end

-- Any further arguments are more names and values.
local function add_event(kind, id, buyer, lines, ...)
  if sale.consumers ~= '' and sale.phase == 'open' then
    sale.event_count = sale.event_count + 1
    sale.now_text = sale.now_text or int(now_ms())
    local position = string.format('%d-%d', sale.epoch, sale.event_count)
    events[#events + 1] = { position, 'type', kind, 'at', sale.now_text, 'id', id, 'buyer', buyer, 'lines', lines, ... }
  end
end

-- Whether there may be expired carts whose units have not been returned.
local function has_expired()
  return sale.next_expiry <= now_ms()
end

local function head_text()
  return string.format('rl2 %s %d %d %d %d', sale.phase, sale.epoch, sale.changes, sale.event_count, sale.next_expiry)
end

local function write_items()
  for name, item in pairs(items) do
    if item.is_changed then
      set_field('i:' .. name, item_text(item))
    end
  end
end

-- Writes what has changed. A reply that reports a change needs `must_write` even if it is a repeat, or WAIT would have
-- nothing to confirm.
--
-- Redis does not undo a script that fails, which it can do only at the first write to each key. So the hash, which has been
-- read, is written after the others have been added to. A member too many in the index does no harm.
local function save(must_write)
  local head = sale.format_1_head and sale.format_1_head()
  if not head then
    write_items()
  end
  if not (writes[1] or must_write or sale.is_swept) then
    return refuse_on_replica(EXPIRIES)
  elseif not sale.grows or settled[1] then
    -- A full server accepts this write, which changes nothing, and then lets the rest through.
    redis.call('ZREM', EXPIRIES, '')
  end
  if indexed[1] then
    redis.call('ZADD', EXPIRIES, unpack(indexed))
  end
  for _, event in ipairs(events) do
    redis.call('XADD', EVENTS, unpack(event))
  end
  set_field('head', head or head_text())
  for first = 1, #writes, PIECE do
    redis.call('HSET', SALE, unpack(writes, first, math.min(first + PIECE - 1, #writes)))
  end
  if settled[1] then
    redis.call('ZREM', EXPIRIES, unpack(settled))
  end

  if sale.keep_for then
    redis.call('PEXPIRE', SALE, sale.keep_for)
  end
  sale.time_left = redis.call('PTTL', SALE)
  if sale.time_left ~= -1 then
    redis.call('PEXPIRE', EXPIRIES, int(math.max(sale.time_left, 1)))
    redis.call('PEXPIRE', EVENTS, int(math.max(sale.time_left, 1)))
  end
end
