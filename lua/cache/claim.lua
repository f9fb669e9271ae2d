-- The claim on a cached key, for claims/get_or_claim.lua. It is the lock alone, since a load that is cut off needs no trace.
--   args     version,
--            the state that the caller has seen and found wanting: see snapshot.lua. For a `set` it is "any", or "overtake" to
--            take the lock from whoever holds it.

local function claim_new()
end
