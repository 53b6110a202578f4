local function look(q, ahead_ms, peer_ms)
  local pending, delayed, active = q .. "pending", q .. "delayed", q .. "active"
  if call("EXISTS", pending, delayed, active) == 0 then return -1 end

  local oldest, from = 0, "-inf"
  for _ = 1, 10 do -- the first of each priority
    local id, score = unpack(call("ZRANGEBYSCORE", pending, from, "+inf", "WITHSCORES", "LIMIT", 0, 1))
    if not short_id(id) then break end
    local queued = score % BAND
    if oldest == 0 or queued < oldest then oldest = queued end
    from = score - queued + BAND
  end

  local leases = {}
  for i, id in ipairs(call("HRANDFIELD", active, MOST_ACTIVE)) do
    local claim = parsed(short_field(active, short_id(id)) or "{}")
    leases[i] = not has_run_out(claim, NOW, tonumber(peer_ms)) and tostring(claim.leaseToken)
  end
  local due = call("ZCOUNT", delayed, "-inf", NOW)
  return with_holders({
    -1,
    call("ZCARD", pending),
    call("HLEN", active),
    call("ZCARD", delayed),
    due,
    call("ZCOUNT", delayed, "-inf", NOW + ahead_ms) - due,
    oldest,
    0,
  }, leases)
end
