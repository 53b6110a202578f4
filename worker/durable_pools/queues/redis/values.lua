-- Reads string keys, which a tenant may have filled with anything.
--
-- ARGV: the most bytes to return for a key, and then the keys.
-- Each key's reply is its value, or its size if that is too large, or nil if it holds no string.

local max_bytes, replies = tonumber(ARGV[1]), {}
for i = 2, #ARGV do
  local size = redis.pcall("STRLEN", ARGV[i])
  if type(size) ~= "number" or size == 0 then
    replies[#replies + 1] = false
  else
    replies[#replies + 1] = size > max_bytes and size or redis.call("GET", ARGV[i])
  end
end
return replies
