-- Runs a batch of the steps in cart_steps.lua, all on one sale, in their order. The keys of ledger.lua are given once.
--   name     "cart"
--   args     the call: <step> <span> <the handle's terms, as in ledger.lua but with no consumers> <the client's stamp>;
--            r:<id>; a second field, or nothing; lines, or nothing
--   replies  that of the step, with "!" before it if a stock has nothing available once the batch is done, and with a stamp
--            after it if it reports a change
--            unknown_item <item>
--            missing | unreadable | stopped | broken | rebuilding

local SWEPT_BY_A_BATCH = 64
local DEFAULT_HOLD_MS = 900000
local REPORTS_A_CHANGE = { reserved = true, confirmed = true, cancelled = true, expired = true, taken_out = true, refunded = true }

-- Where the ids, the second fields and the lines start in ARGV, less one.
local IDS, SECOND_FIELDS, LINES = 3 + STEP_COUNT, 3 + 2 * STEP_COUNT, 3 + 3 * STEP_COUNT

local calls, stamps, names = {}, {}, {}
for step = 1, STEP_COUNT do
  local text = ARGV[3 + step]
  if not calls[text] then
    local name, span, limit, hold_for, max_hold, opens_at, closes_at, seen =
      string.match(text, '^(%S+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (.*)$')
    calls[text] = {
      run = steps[name], span = span + 0, limit = limit + 0, hold_for = hold_for + 0, max_hold = max_hold + 0,
      opens_at = opens_at + 0, closes_at = closes_at + 0,
    }
    stamps[#stamps + 1] = parse_stamp(seen)
  end
  names[2 * step - 1], names[2 * step] = ARGV[IDS + step], ARGV[SECOND_FIELDS + step]
end

local refusal = open_sale(names, stamps) or sale.phase ~= 'open' and not_open()
if refusal then
  return refusal .. string.rep('\n' .. refusal, STEP_COUNT - 1)
end

local function least_of(stored, given)
  return math.min(stored > 0 and stored or NEVER, given > 0 and given or NEVER)
end

-- A handle can only make the stored terms stricter.
for _, call in pairs(calls) do
  call.limit, call.max_hold = least_of(sale.limit, call.limit), least_of(sale.max_hold, call.max_hold)
  call.hold_for = sale.hold_for + call.hold_for == 0 and DEFAULT_HOLD_MS or least_of(sale.hold_for, call.hold_for)
  call.outside_hours = now_ms() < math.max(sale.opens_at, call.opens_at) and 'not_open'
    or now_ms() >= least_of(sale.closes_at, call.closes_at) and 'closed'
end

if has_expired() then
  sweep(SWEPT_BY_A_BATCH)
end
local replies, reports_a_change, must_write, writes_before = {}, {}, false, #writes
for step = 1, STEP_COUNT do
  local call, lines = calls[ARGV[3 + step]], parse_lines(ARGV[LINES + step])
  if lines.unknown then
    replies[step] = 'unknown_item ' .. lines.unknown
  else
    local reply, is_recorded = call.run(call, ARGV[IDS + step], ARGV[SECOND_FIELDS + step], lines)
    replies[step], reports_a_change[step] = reply, is_recorded or REPORTS_A_CHANGE[reply]
    must_write = must_write or reports_a_change[step]
  end
end
if #writes > writes_before then
  count_change()
end
save(must_write)

local before = items[''] and available(items['']) <= 0 and not has_expired() and '!' or ''
local after = must_write and stamp()
for step = 1, STEP_COUNT do
  replies[step] = reports_a_change[step] and before .. replies[step] .. after or before .. replies[step]
end
return table.concat(replies, '\n')
