-- Keeps a record for at least `ttl` ms, or for good if that is 0. A record that is kept for good stays so.
local function keep_record(key, ttl, is_new)
  if ttl == 0 then
    -- If this is denied, the record keeps the expiry that it had.
    redis.pcall('PERSIST', key)
  elseif is_new or redis.call('PTTL', key) >= 0 then
    keep_for(key, ttl)
  end
end
