-- Says whether the caller's user may run each of some commands, and runs none of them.
--
-- ARGV: a JSON list of commands, each of which is a list of words. Returns 1 or 0 for each.

local answers = {}
for i, command in ipairs(cjson.decode(ARGV[1])) do
  -- It raises for a command that this server does not have, which no ACL rule could fix.
  local is_known, is_allowed = pcall(redis.acl_check_cmd, unpack(command))
  answers[i] = (is_allowed or not is_known) and 1 or 0
end
return answers
