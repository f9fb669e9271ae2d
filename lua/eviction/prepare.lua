-- Goes ahead of a recipe's script, whose first keys are the locks of its steps. It brings back those that were evicted.

if MEMORY == 'evicts' then
  copies = load_copies()
  local missing = copies.missing(0, tonumber(EVICTION.steps), false)
  if missing[1] then
    load_revive()(missing)
  end
end
