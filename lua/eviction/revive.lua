-- Makes lock keys that may have been evicted again, from the live holds in their copies.

local function revive(keys)
  for _, key in ipairs(keys) do
    local found = copies.holds(key)
    if not found[1] then
      copies.forget(key)
    end
    for i = 1, #found, 2 do
      local reader, stored = string.match(found[i], '^(%S+) (.*)$')
      local hold, lock = parse_stored(stored), open(key)
      local is_beside = lock.layout == layout_of(hold) and hold.kind ~= 'mutex'
      if lock == FREE or is_beside and not find(lock, hold.token) then
        hold.reader = reader ~= '-' and reader or nil
        layout_of(hold).add(key, hold, hold.fence, math.max(found[i + 1] - now_ms(), 1))
        index_reader(key, hold)
      end
    end
  end
end
