-- Reads a lock key, whatever is in it.

local layouts = {}

local function layout_for(key_type)
  if not layouts[key_type] then
    local load = key_type == 'string' and load_string or key_type == 'hash' and load_hash or key_type == 'zset' and load_zset
    layouts[key_type] = load and (copies and load_keep_copies()(load()) or load())
  end
  return layouts[key_type]
end

local function layout_of(hold)
  local kind = hold.kind
  return layout_for(kind == 'mutex' and 'string' or (kind == 'reentrant' or kind == 'redisson') and 'hash' or 'zset')
end

-- Returns FREE, a lock with a `layout`, or one with `foreign` set to the type
-- of a key that is not ours. Such a key counts as held and is never touched.
local function open(key)
  local key_type = redis.call('TYPE', key).ok
  if key_type == 'none' then
    return FREE
  end
  local layout = layout_for(key_type)
  return layout and layout.open(key) or { foreign = key_type }
end

local function find(lock, token)
  return lock.layout and lock.layout.find(lock, token)
end

local function admits(lock, hold)
  if lock == FREE then
    return true
  elseif lock.layout ~= layout_of(hold) then
    return false
  end
  return lock.layout.admits(lock, hold)
end

local function extend(lock, held, ttl)
  lock.layout.set_left(lock, held, math.max(held.left, ttl))
end

-- Ends every hold on a lock.
local function clear(lock)
  if lock.layout == layouts.string then
    redis.call('DEL', lock.key)
  else
    delete_large(lock.key)
  end
  if copies then
    copies.forget(lock.key)
  end
end
