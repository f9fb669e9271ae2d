-- The claim of a submission, for claims/get_or_claim.lua.
--   args     "<head of the claim>\n<token> ",
--            claim kept for (ms),
--            1 if it may replace the same claim of another token whose lock is free, or else 0

local function claim_new(i)
  local record, claim, ttl = KEYS[count + i], ARGV[3 + 2 * count + i], ARGV[3 + 3 * count + i]
  if not copies then
    return redis.call('SET', record, claim, 'PX', ttl)
  end
  local head, body = string.match(claim, '^(.-)\n(.*)$')
  write_expiring(record, ttl, 'head', head, 'body', body)
end
