-- Finds a job's key in its JSON, as `key_of` in queues/fairness.py does.
--
-- cjson is used only for small, ordinary jobs. It refuses half a surrogate pair and deep nesting,
-- rounds long integers, and takes time in proportion to the whole payload. `search` stops at the
-- key, and skips long text and lists of numbers at the speed of memchr.
--
-- What `search` does cost is counted in marks: the quotes, brackets, fields and items that it passes.

local find, byte, sub, match = string.find, string.byte, string.sub, string.match
local QUOTE, BACKSLASH, COMMA, OBJECT, LIST = byte('"\\,{[', 1, 5)

local MAX_MARKS = 10000 -- a key that comes after more than this counts as missing
local MAX_DECODED_BYTES = 512 -- a larger job is searched, and not decoded
local MAX_KEY_BYTES = 4096 -- longer keys are told apart by this much, and by their lengths

local text, marks -- the JSON, and how many of its marks have been passed
local found_at -- where each character was last found. The search only moves forward.

local function pass_mark()
  marks = marks + 1
  if marks > MAX_MARKS then error("too much comes before the key") end
end

local function next_of(character, after)
  if (found_at[character] or 0) <= after then
    found_at[character] = find(text, character, after + 1, true) or math.huge
  end
  return found_at[character]
end

-- Each of the next three is given the index of a value's first character, and returns that of its last.

local function string_end(at)
  repeat
    at = find(text, '"', at + 1, true)
    local run_start = at
    repeat
      run_start = run_start - 1
      pass_mark()
    until byte(text, run_start) ~= BACKSLASH
  until (at - run_start) % 2 == 1 -- an odd number of backslashes would escape the quote
  return at
end

local function container_end(at, open, close)
  local depth = 1
  repeat
    local quote, opens, closes = next_of('"', at), next_of(open, at), next_of(close, at)
    assert(closes < math.huge, "a bracket is not closed")
    pass_mark()
    if quote < opens and quote < closes then
      at = string_end(quote)
    elseif opens < closes then
      at, depth = opens, depth + 1
    else
      at, depth = closes, depth - 1
    end
  until depth == 0
  return at
end

local function value_end(at)
  local first = byte(text, at)
  if first == QUOTE then return string_end(at) end
  if first == OBJECT then return container_end(at, "{", "}") end
  if first == LIST then return container_end(at, "[", "]") end
  return match(text, "^[^%s,}%]]+()", at) - 1
end

-- What a JSON string says. One that cjson refuses is left as it was written.
local function unquoted(first, last)
  local written = sub(text, first + 1, last - 1)
  if not find(written, "\\", 1, true) then return written end
  local ok, decoded = pcall(cjson.decode, '"' .. written .. '"')
  return ok and decoded or written
end

-- Where the value of an object's field or a list's item starts, if there is one.
local function child(at, part)
  local is_index, index = type(part) == "number", 0
  if byte(text, at) ~= (is_index and LIST or OBJECT) then return end
  repeat
    at = match(text, "^%s*()[^%s}%]]", at + 1)
    if not at or index == part then return at end
    if not is_index then
      local first, last = at, string_end(at)
      at = match(text, "^%s*:%s*()", last + 1)
      if last - first <= MAX_KEY_BYTES and unquoted(first, last) == part then return at end
    end
    pass_mark()
    at, index = match(text, "^%s*()", value_end(at) + 1), index + 1
  until byte(text, at) ~= COMMA
end

local function start_on(json)
  text, found_at = json, {}
  return match(text, "^%s*()")
end

-- Raises if the JSON is malformed.
local function search(data, envelope_field, path)
  local at = start_on(data)
  if envelope_field then
    at = child(at, envelope_field)
    if byte(text, at) == QUOTE then at = start_on(unquoted(at, string_end(at))) end -- JSON in JSON
  end
  at = child(at, "input")
  for i = 1, #path do at = at and child(at, path[i]) end
  if not at then return "" end

  local last = value_end(at)
  if last - at > MAX_KEY_BYTES then return sub(text, at, at + MAX_KEY_BYTES) .. last - at end
  if byte(text, at) == QUOTE then return unquoted(at, last) end
  local written = sub(text, at, last)
  return written == "null" and "" or written
end

-- What `search` would return, in a third of the time, if the key is a string or a short integer.
local function decoded_key(data, envelope_field, path)
  local value = cjson.decode(data)
  value = (envelope_field and value[envelope_field] or value).input
  for i = 1, #path do
    local part = path[i]
    value = value[type(part) == "number" and part + 1 or part]
  end
  if type(value) == "string" then return value end
  return type(value) == "number" and value % 1 == 0 and math.abs(value) < 1e15 and format("%d", value)
end

-- Returns the key, or a digest of a long one, and how many marks were passed on the way to it.
-- `envelope_field` is the field of `data` that holds the task, if `data` is not the task itself.
local function key_of(data, envelope_field, path)
  marks = 0
  local ok, key
  if #data <= MAX_DECODED_BYTES then ok, key = pcall(decoded_key, data, envelope_field, path) end
  if not (ok and key) then ok, key = pcall(search, data, envelope_field, path) end
  if not ok then return "", marks end
  return #key > 40 and redis.sha1hex(key) or key, marks
end
