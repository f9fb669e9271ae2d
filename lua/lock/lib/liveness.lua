-- A hold may ask to be cut to a grace period once its client stops listening:
-- its <watch> is then "<plain|shard>:<grace, ms>".
--
-- An empty channel proves a break only where the client was once seen. So the
-- grant checks that it is listening, and adds ":<prefix length>:<name of the run>" to
-- say on which channel and which server. After a failover the TTL applies.

local HOLDS_CHECKED = 32

local function this_run()
  return run_name(info('server'), info('replication'))
end

-- A stored hold may name the server by its replication id in place of its run.
local function is_this_server(name)
  return name == this_run() or name == info_field(info('replication'), 'master_replid')
end

local function listeners(keys, token, sharded, prefix_length)
  return count_listeners(sharded, client_channel(keys, token, sharded, prefix_length))
end

-- The hold as it is to be stored.
local function with_liveness(keys, hold)
  if hold.watch == '-' then
    return hold
  end
  local prefix_length = own_prefix_length(keys)
  local seen = (listeners(keys, hold.token, string.sub(hold.watch, 1, 5) == 'shard', prefix_length) or 0) > 0
  local here = seen and this_run()
  local before, after = string.match(hold.text, '^(%S+ %S+ %S+ %S+ %S+ )%S+(.*)$')
  return parse_hold(before .. (here and hold.watch .. ':' .. prefix_length .. ':' .. here or '-') .. after)
end

local function cut_disconnected(keys, lock)
  -- While a slot moves, its listeners are still on the other node.
  if DELIVERY == 'moving' then
    return
  end
  local cut = false
  for _, held in ipairs(lock.layout.holds(lock, HOLDS_CHECKED)) do
    local channel, grace, prefix_length, seen_in = string.match(held.watch, '^(%a+):(%d+):(%d+):(%x+)$')
    if grace and held.left > tonumber(grace)
      and listeners(keys, held.token, channel == 'shard', tonumber(prefix_length)) == 0
      and is_this_server(seen_in)
    then
      lock.layout.set_left(lock, held, tonumber(grace))
      cut = held
    end
  end
  if cut and lock.layout.sweep then
    lock.layout.sweep(lock)
    if cut.kind == 'redisson' and redis.call('PTTL', keys.lock) < cut.left then
      wake_redisson(keys.lock)
    end
  end
end
