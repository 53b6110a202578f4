-- Recovers the jobs of a queue of the adapter whose workers have stopped renewing them.

local MOST_DOOMED = 100 -- in one sweep

function ops.leases(q)
  local active, leases = call("HGETALL", q .. "active"), {}
  for i = 1, #active, 2 do
    local token = parsed(active[i + 1]).leaseToken
    leases[active[i]] = type(token) == "string" and token or nil
  end
  return leases
end

function ops.stall(q, id)
  local attempts, stalls = counts(q, id)
  requeue(q, id, attempts, stalls + 1)
end

-- A job that has stalled too often stays active, under our lease, to be failed with a result.
-- In `pending`, a Node worker could take it, and on 0.6 its next sweep would drop it unreported.
function ops.sweep(q)
  local active, requeued = call("HGETALL", q .. "active"), 0
  for i = 1, #active, 2 do
    local id = active[i]
    if has_run_out(parsed(active[i + 1]), NOW, PEER_MS) then
      local attempts, stalls = counts(q, id)
      local data = call("HGET", q .. "data", id)
      if not data then
        ops.complete(q, {id})
      elseif stalls < MAX_STALLS then
        ops.stall(q, id)
        requeued = requeued + 1
      elseif claimed < MOST_DOOMED and claimed_bytes < CLAIM_BYTES then
        local lease = next_lease()
        set_counts(q, id, attempts, stalls + 1)
        call("HSET", q .. "active", id, claim_record(lease))
        hand_over_counted(q, id, lease, data, NOW, attempts, stalls + 1)
      end
    end
  end
  return requeued
end
