-- The record of a cached key is a hash. Each version has up to three fields in it:
--   v<version>   "rl2 <fresh until> <kept until> <id> <kind> <bytes of stamps> <bytes of body> <fresh for>\n<stamps><body>"
--                The kind is "value", "missing" for "not found", or "apart" if the body is in the next field.
--   b<version>   a large body
--   f<version>   "rl2 <until> <count> <id>": so many loads have failed, and under fail_for nobody is to load until then
-- Times are in ms, and an id is the fence of the load. The fields "head" and "body" are a value of format 1, which counts as
-- version 0 unless that has a field of its own.
--
-- A client of format 1 knows nothing of versions, but each of its changes removes or replaces the field "failed". So the
-- versions count only while that field has this value, which means "no failure" to such a client.
local INTACT = 'rl1 0'

-- An invalidation adds this to the label of a load that is under way.
local OVERTAKEN = 'overtaken'

local function is_overtaken(held)
  return string.sub(held, -#OVERTAKEN - 1) == ' ' .. OVERTAKEN
end

-- The id in the field of a value or of a failure.
local function id_in(field)
  return field and string.match(field, '^rl2 %d+ %d+ (%d+)') or ''
end

-- Tells every client that keeps copies of cached values to drop those of this record. In a cluster it goes to all nodes.
local function recall_copies(lock, prefix_bytes)
  local name_at = prefix_bytes + #'__redlatch:' + 1
  redis.pcall('PUBLISH', string.sub(lock, 1, name_at - 1) .. 'cache', 'rl1 changed ' .. string.sub(lock, name_at))
end
