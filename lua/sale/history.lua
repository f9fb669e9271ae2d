-- Opens a sale, and stops it if it may have gone back in time.
--
-- A sale's changes are numbered. Each time that it finds itself on another run of a server, a new epoch begins, and the old
-- one's last number is stored, so that new changes cannot hide lost ones. An epoch is named by the time of its start.
--   run          <replication id> <run id> of the server on which this epoch began
--   e:<epoch>    the number of the last change in an epoch that has ended
--   born         the first epoch
--   accepted     whatever was lost before this epoch has been accepted, by a resumption, a rebuild or a removal
--
-- A reply that reports a change ends with "@" and a stamp: <epoch> <number of the change> <time>. A client sends its latest stamp
-- with each call. Until that time, a sale that is missing and has left no mark of its removal must have been lost.

local REMOVAL_MARKED_FOR_MS = 86400000

local function replication_id()
  sale.replication_id = sale.replication_id or info_field(info('replication'), 'master_replid') or '-'
  return sale.replication_id
end

local function run_id()
  return info_field(info('server'), 'run_id') or '-'
end

local function begin_epoch(later_than)
  if sale.upgrade then
    sale.upgrade()
  elseif sale.epoch > 0 then
    set_field('e:' .. int(sale.epoch), int(sale.changes))
  end
  sale.epoch = math.max(now_ms(), sale.epoch + 1, (later_than or 0) + 1)
  set_field('run', replication_id() .. ' ' .. run_id())
end

local function count_change()
  if sale.upgrade then
    begin_epoch()
  end
  sale.changes = sale.changes + 1
end

local function parse_stamp(text)
  local epoch, change, vouched_until = string.match(text, '^(%d+) (%d+) (%d+)$')
  return { epoch = epoch + 0, change = change + 0, vouched_until = vouched_until + 0 }
end

-- It must follow a `save` that wrote.
local function stamp()
  local lasts = sale.time_left == -1 and NEVER or sale.time_left - 1
  return string.format('@%d %d %d', sale.epoch, sale.changes, now_ms() + math.min(lasts, REMOVAL_MARKED_FOR_MS))
end

local function accept_losses(seen)
  begin_epoch(seen.epoch)
  set_field('accepted', int(sale.epoch))
end

local function has_lost(seen)
  if seen.epoch == sale.epoch then
    return seen.change > sale.changes
  elseif seen.epoch == 0 or seen.epoch < tonumber(field('accepted') or 0) then
    return false
  elseif seen.epoch < tonumber(field('born') or 0) then
    return tonumber(field('born')) < seen.vouched_until
  end
  return seen.change > tonumber(field('e:' .. int(seen.epoch)) or -1)
end

-- Whether this run of the server has been a replica, or has been given keys by another node of its cluster.
local function has_received_keys()
  -- From Redis 7 on, a master that starts from a snapshot has a second replication id too.
  local replicated = info_field(info('stats'), 'total_net_repl_input_bytes')
  if replicated and replicated ~= '0' or not replicated and was_promoted(info('replication')) then
    return true
  end
  return info_field(info('cluster'), 'cluster_enabled') == '1' and string.find(info('commandstats'), 'cmdstat_restore', 1, true)
end

local function stop(later_than)
  sale.phase = IS_WHOLE[sale.phase] and 'stopped' or 'broken'
  begin_epoch(later_than)
end

-- The replication id is the cheapest thing that changes with every restart, promotion and move of a slot.
local function follow_server()
  local last_replication_id, last_run_id = string.match(fields.run or '- -', '^(%S+) (%S+)$')
  if sale.upgrade or replication_id() == last_replication_id or replication_id() == '-' then
    return
  end
  local is_same_run = last_run_id == '-' or last_run_id == run_id()
  if is_same_run or info_field(info('persistence'), 'aof_enabled') == '1' or has_received_keys() then
    begin_epoch()
  else
    -- planted fault restart-goes-unnoticed: do return begin_epoch() end
    stop()
  end
end

-- `names` are fields to read ahead, and `stamps` what the client has seen. Gives a reply if there is no sale to use.
local function open_sale(names, stamps)
  local count = #names
  names[count + 1], names[count + 2], names[count + 3] = 'head', 'terms', 'run'
  read_fields(names)
  local phase, epoch, changes, event_count, next_expiry = string.match(fields.head or '', '^rl2 (%a+) (%d+) (%d+) (%d+) (%d+)$')
  if phase then
    sale.phase, sale.epoch, sale.changes = phase, epoch + 0, changes + 0
    sale.event_count, sale.next_expiry = event_count + 0, next_expiry + 0
  elseif not fields.head or not read_format_1(fields.head) then
    refuse_on_replica(EXPIRIES)
    return fields.head and 'unreadable' or 'missing'
  end
  parse_terms(fields.terms or '0 0 0 0 0 ')
  follow_server()
  for _, seen in ipairs(stamps) do
    if sale.phase ~= 'stopped' and sale.phase ~= 'broken' and has_lost(seen) then
      stop(seen.epoch)
    end
  end
end

-- The reply to a call that needs the sale to be open. A stop counts only once the replicas have it, since a master that has
-- been replaced lacks the later changes too.
local function not_open()
  local is_stopped = sale.phase == 'stopped' or sale.phase == 'broken'
  save(is_stopped)
  return is_stopped and sale.phase .. stamp() or sale.phase == 'creating' and 'missing' or 'rebuilding'
end
