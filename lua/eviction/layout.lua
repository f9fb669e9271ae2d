-- Keeps the copy of a lock in step with the lock key: see copies.lua.

local function copy_member(key, hold, fence)
  local reader = hold.reader or hold.kind == 'read' and redis.call('ZSCORE', key, '@' .. hold.token)
  return (reader and int(reader) or '-') .. ' ' .. stored_form(hold, fence)
end

local function add_copy(key, hold, fence, ttl)
  if hold.kind == 'mutex' then
    copies.set_mutex(key, stored_form(hold, fence), ttl)
  else
    copies.add(key, copy_member(key, hold, fence), ttl)
  end
end

-- Makes each function of a layout that changes a hold change its copy too.
local function keep_copies(layout)
  local add, remove, set_left, set_fence, replace =
    layout.add, layout.remove, layout.set_left, layout.set_fence, layout.replace
  function layout.add(key, hold, fence, ttl)
    add(key, hold, fence, ttl)
    add_copy(key, hold, fence, ttl)
  end
  function layout.remove(lock, held)
    copies.remove(lock.key, copy_member(lock.key, held, held.fence))
    remove(lock, held)
    if redis.pcall('TYPE', lock.key).ok == 'none' then
      copies.forget(lock.key)
    end
  end
  function layout.set_left(lock, held, ttl)
    set_left(lock, held, ttl)
    add_copy(lock.key, held, held.fence, ttl)
  end
  function layout.set_fence(lock, held, fence)
    -- The hold's text may have been changed, but not yet its stored form.
    copies.remove(lock.key, copy_member(lock.key, held.stored and parse_stored(held.stored) or held, held.fence))
    set_fence(lock, held, fence)
    add_copy(lock.key, held, fence, held.left)
    if lock.owner then
      copies.set_every_fence(lock.key, fence)
    end
  end
  layout.replace = replace and function(lock, old, new, ttl)
    replace(lock, old, new, ttl)
    copies.remove(lock.key, copy_member(lock.key, old, old.fence))
    add_copy(lock.key, new, old.fence, ttl)
  end
  return layout
end
