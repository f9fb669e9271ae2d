-- The claim of a submission whose keys may be in use, for claims/in_use.lua.

-- The body of the claim that `token` may write, or nil if the record stands in its way.
local function body_of_claim(record, token, claim, may_replace)
  local head = redis.call('HGET', record, 'head')
  if names_token(record, 'freed', token) then
    return nil
  elseif not head then
    return token .. ' '
  elseif head == claim and names_token(record, 'body', token) then
    return redis.call('HGET', record, 'body')
  elseif head == claim and may_replace then
    return token .. ' again '
  end
end

local function claim_for(i, token)
  local record = KEYS[count + i]
  local compact_head = read_compact(record)
  if compact_head and not is_claim(compact_head) then
    return nil
  end
  expand(record)
  drop_if_due(record)
  local head = split_compact(ARGV[3 + 2 * count + i])
  local body = body_of_claim(record, token, head, ARGV[3 + 4 * count + i] == '1')
  return body and function()
    drop_expiry_of_marks(record)
    write_expiring(record, ARGV[3 + 3 * count + i], 'head', head, 'body', body)
  end
end

local function displaces()
  return false
end

local function found(i, max_bytes)
  return snapshot(KEYS[i], KEYS[count + i], max_bytes)
end
