-- Writes a worker's entry in the registry: see queues/registry.py.
--
-- ARGV: the registry's key, the field, the entry, and 1 if expired entries are to be removed first.

local key, field, entry, prunes = unpack(ARGV)

if prunes == "1" then
  local all = call("HGETALL", key)
  for i = 1, #all, 2 do
    local ok, expires_at = pcall(function() return tonumber(cjson.decode(all[i + 1]).expiresAt) end)
    if ok and expires_at and expires_at < NOW then call("HDEL", key, all[i]) end
  end
end
call("HSET", key, field, entry)
call("PEXPIRE", key, {{registry.REGISTRY_TTL_MS}})
