-- Recovers the jobs of a queue of the adapter whose workers have stopped renewing them.

local MAX_DOOMED = 100 -- in one sweep

function transport.leases(q)
  local active, leases = call("HGETALL", q .. "active"), {}
  for i = 1, #active, 2 do
    local id, token = active[i], parsed(active[i + 1]).leaseToken
    leases[id] = type(token) == "string" and token or nil
  end
  return leases
end

function transport.remark(q, id, text)
  local attempts, stalls, note = counts(q, id)
  set_counts(q, id, attempts, stalls, with_remark(note, text))
end

function transport.stall(q, id)
  local attempts, stalls, note = counts(q, id)
  requeue(q, id, attempts, stalls + 1, note)
end

-- A job that has stalled too often stays active, under our lease, so that we can fail it with a
-- result. If it were pending, a Node worker could take it, and adapter 0.6 would later drop it
-- without telling the engine.
function transport.sweep(q)
  local active, requeued = call("HGETALL", q .. "active"), 0
  for i = 1, #active, 2 do
    local id, claim = active[i], parsed(active[i + 1])
    if has_run_out(claim, NOW, PEER_LEASE_MS) then
      local attempts, stalls, note = counts(q, id)
      local data = call("HGET", q .. "data", id)
      if not data then
        transport.complete(q, {id})
      elseif stalls < MAX_STALLS then
        transport.stall(q, id)
        requeued = requeued + 1
      elseif claimed < MAX_DOOMED and claimed_bytes < MAX_CLAIM_BYTES then
        local lease = lease_after(claimed)
        set_counts(q, id, attempts, stalls + 1, note)
        call("HSET", q .. "active", id, claim_record(lease))
        hand_over_counted(q, id, lease, data, NOW, attempts, stalls + 1, note)
      end
    end
  end
  return requeued
end
