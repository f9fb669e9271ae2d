-- The claim on a cached key whose record or lock may exist, for claims/in_use.lua.

local function claim_for(i, token, held)
  -- The caller was given the lock and has been overtaken since, so its load could not be stored.
  if is_held_by(held, token) and is_overtaken(held) then
    return nil
  end
  local seen = ARGV[3 + 3 * count + i]
  local is_as_seen = seen == 'any' or seen == 'overtake' or seen == select(4, read_version(KEYS[count + i], ARGV[3 + 2 * count + i]))
  return is_as_seen and claim_new
end

-- A load that was overtaken cannot store, so to wait for it is pointless, and might be endless.
local function displaces(i, held)
  return parse_stored(held) and (is_overtaken(held) or ARGV[3 + 3 * count + i] == 'overtake')
end

local function found(i, max_bytes)
  return snapshot(KEYS[i], KEYS[count + i], ARGV[3 + 2 * count + i], ARGV[3 + 3 * count + i], max_bytes)
end
