-- Reads what the server says of itself. INFO may be denied, and any field may be missing.

local function info(section)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and text or ''
end

local function info_field(text, name)
  local _, last = string.find(text, '\n' .. name .. ':', 1, true)
  return last and string.match(text, '^[^\r\n]*', last + 1)
end

-- A promoted server keeps the replication id of its former master.
local function was_promoted(about_replication)
  return string.find(info_field(about_replication, 'master_replid2') or '', '[1-9a-f]') ~= nil
end

-- Hexadecimal digits that change when the server starts or is promoted, or nil. The server's own replication id
-- would not do, since that also changes when a first replica attaches.
local function run_name(about_server, about_replication)
  local id = info_field(about_server, 'run_id')
  return id and (was_promoted(about_replication) and id .. info_field(about_replication, 'master_replid2') or id)
end
