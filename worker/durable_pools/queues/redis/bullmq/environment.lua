-- What BullMQ's scripts see in place of two libraries. They are written to be called one at a
-- time over the network, and here they are called many times in a row from Lua.

-- Their options arrive as tables, so there is nothing to unpack.
local cmsgpack = {unpack = function(value) return value end}

-- The same options are encoded for every job of a batch.
local encoded, real_cjson = {}, cjson
local cjson = {
  decode = real_cjson.decode,
  encode = function(value)
    encoded[value] = encoded[value] or real_cjson.encode(value)
    return encoded[value]
  end,
}
