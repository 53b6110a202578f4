local function look(q, ahead_ms, peer_ms)
  local pending, delayed, active = q .. "pending", q .. "delayed", q .. "active"
  if call("EXISTS", pending, delayed, active) == 0 then return -1 end

  local oldest, from = 0, "-inf"
  for _ = 1, 10 do -- the first of each priority
    local score = call("ZRANGEBYSCORE", pending, from, "+inf", "WITHSCORES", "LIMIT", 0, 1)[2]
    if not score then break end
    local queued = score % BAND
    if oldest == 0 or queued < oldest then oldest = queued end
    from = score - queued + BAND
  end

  local leases, claims = {}, call("HRANDFIELD", active, MOST_ACTIVE, "WITHVALUES")
  for i = 2, #claims, 2 do
    local claim = parsed(claims[i])
    leases[i / 2] = not has_run_out(claim, NOW, tonumber(peer_ms)) and tostring(claim.leaseToken)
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
