-- Runs a batch of steps on stocks: all of those on one stock together, in their order.
--   name     "stock"
--   keys     stock, index of expiries
--   args     the name of the step and its numbers; then two fields, which may be empty
--   replies  that of the step, with "!" before it if nothing is available once the batch is done
--            missing      there is no such stock
--            unreadable   it is not in format version 1

local replies, known_terms = {}, {}

-- A repeat that gives one of these replies must write too, or WAIT would have nothing to confirm.
local REPORTS_A_CHANGE = { reserved = true, confirmed = true, cancelled = true, expired = true, added = true, repeated = true }

local function parse_terms(text)
  local name, units, limit, hold_for = string.match(text, '^(%a+) ?(%d*) ?(%d*) ?(%d*)$')
  known_terms[text] = { run = steps[name], units = tonumber(units), limit = tonumber(limit), hold_for = tonumber(hold_for) }
  return known_terms[text]
end

local function run_on_one_stock(group)
  local ids, buyers, names = 3 + STEP_COUNT, 3 + 2 * STEP_COUNT, { 'head', 'kept' }
  for n = 1, #group do
    names[2 * n + 1], names[2 * n + 2] = ARGV[ids + group[n]], ARGV[buyers + group[n]]
  end
  local stock, refusal = open_stock(KEYS[group[1]], KEYS[STEP_COUNT + group[1]], names)
  if not stock then
    return refusal
  elseif has_expired(stock) then
    sweep(stock)
  end
  local must_write = false
  for n = 1, #group do
    local step = group[n]
    local terms = known_terms[ARGV[3 + step]] or parse_terms(ARGV[3 + step])
    replies[step] = terms.run(stock, terms, ARGV[ids + step], ARGV[buyers + step])
    must_write = must_write or REPORTS_A_CHANGE[replies[step]]
  end
  save(stock, must_write)
  if stock.available == 0 and not has_expired(stock) then
    for n = 1, #group do
      replies[group[n]] = '!' .. replies[group[n]]
    end
  end
end

local groups, group_of = {}, {}
for step = 1, STEP_COUNT do
  local group = group_of[KEYS[step]]
  if not group then
    group = {}
    groups[#groups + 1], group_of[KEYS[step]] = group, group
  end
  group[#group + 1], replies[step] = step, ''
end

for _, group in ipairs(groups) do
  local ok, refusal = pcall(run_on_one_stock, group)
  for n = 1, refusal and #group or 0 do
    replies[group[n]] = ok and refusal or error_line(refusal)
  end
end
return table.concat(replies, '\n')
