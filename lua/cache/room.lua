-- A server that does not evict refuses every write once it is full. So the cache leaves it a tenth of its memory, for
-- the locks and the sales.

local function has_room_to_cache(bytes)
  if MEMORY ~= 'limited' then
    return true
  end
  local about = info('memory')
  local used, most = tonumber(info_field(about, 'used_memory')), tonumber(info_field(about, 'maxmemory'))
  return not used or not most or most == 0 or used + bytes <= most * 0.9
end
