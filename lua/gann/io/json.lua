-- JSON text to and from Lua values.
local ffi = require 'ffi'
local newTable = require 'table.new'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local file = require 'gann.io.file'

local C = core.C
local json = {}

local MAX_DEPTH = 2048 -- as in the parser

--- Stands for JSON's null.
json.null = setmetatable({}, { __tostring = function() return 'null' end })

-- The value whose token is at `at`, and the position after it.
local function unflatten(tokens, at)
  local token = tokens[at]
  local kind, size = token.kind, token.size
  if kind == C.GANN_JSON_NUMBER then return token.number, at + 1 end
  if kind == C.GANN_JSON_STRING then return ffi.string(token.text, size), at + 1 end
  if kind == C.GANN_JSON_BOOLEAN then return token.number ~= 0, at + 1 end
  if kind == C.GANN_JSON_NULL then return json.null, at + 1 end
  local isArray = kind == C.GANN_JSON_ARRAY
  local container = isArray and newTable(size, 0) or newTable(0, size)
  at = at + 1
  for i = 1, size do
    local key = i ---@type integer|string
    if not isArray then key, at = ffi.string(tokens[at].text, tokens[at].size), at + 1 end
    container[key], at = unflatten(tokens, at)
  end
  return container, at
end

local parsed, stop = ffi.new('gann_json *[1]'), ffi.new('int64_t[1]')

--- The value that starts at `position` (1), and the position after it; or nil and 'line N: cause'.
---@param text string
---@param position? integer
---@return any value, any nextOrMessage
function json.parse(text, position)
  check.type('the JSON text', text, 'string')
  local start = check.integer('the position', position or 1, 1, #text + 1) - 1
  if C.gann_json_parse(parsed, stop, text, #text, start) ~= C.GANN_OK then return nil, core.last_error() end
  local document = ffi.gc(parsed[0], C.gann_json_release)
  local value = unflatten(C.gann_json_tokens(document), 0)
  C.gann_json_release(ffi.gc(document, nil))
  return value, tonumber(stop[0]) + 1
end

--- Iterates over the line and the value of each JSON value in a text, such as JSON lines.
---@param text string
---@param name? string starts the messages
---@return fun(): integer?, any
function json.values(text, name)
  local function breakAfter(position) return text:find('\n', position + 1, true) or math.huge end
  local position, line, nextBreak = 1, 1, breakAfter(0)
  return function()
    local start = text:find('%S', position)
    if not start then return nil end
    while nextBreak < start do line, nextBreak = line + 1, breakAfter(nextBreak) end
    local value, after = json.parse(text, start)
    errors.check(value ~= nil, '%s: %s', name or 'JSON', after)
    position = after
    return line, value
  end
end

--- The one value in a text.
---@param text string
---@param name? string starts the messages
---@return any
function json.decode(text, name)
  local nextValue = json.values(check.type('the JSON text', text, 'string'), name)
  local line, value = nextValue()
  errors.check(line, '%s: there is no value', name or 'JSON')
  line = nextValue()
  errors.check(not line, '%s: line %s: a second value follows the first', name or 'JSON', line)
  return value
end

local function flatten(tokens, value, depth)
  local token = {}
  tokens[#tokens + 1] = token
  if type(value) == 'number' then
    token.kind, token.number = C.GANN_JSON_NUMBER, value
  elseif type(value) == 'string' then
    token.kind, token.size, token.text = C.GANN_JSON_STRING, #value, value
  elseif type(value) == 'boolean' then
    token.kind, token.number = C.GANN_JSON_BOOLEAN, value and 1 or 0
  elseif type(value) == 'nil' or rawequal(value, json.null) then
    token.kind = C.GANN_JSON_NULL
  else
    if type(value) ~= 'table' then check.refuse('a JSON value', 'a number, string, boolean or table', value) end
    errors.check(depth < MAX_DEPTH, 'JSON nests at most %d deep', MAX_DEPTH)
    local keys = {}
    for key in pairs(value) do keys[#keys + 1] = key end
    local isArray = true
    for i = 1, #keys do isArray = isArray and type(value[i]) ~= 'nil' end
    token.kind, token.size = isArray and C.GANN_JSON_ARRAY or C.GANN_JSON_OBJECT, #keys
    if not isArray then
      for _, key in ipairs(keys) do
        if type(key) ~= 'string' or key:find('%z') then check.refuse("a JSON object's key", 'text', key) end
      end
      table.sort(keys)
    end
    for i, key in ipairs(keys) do
      if not isArray then flatten(tokens, key, depth) end
      flatten(tokens, value[isArray and i or key], depth + 1)
    end
  end
end

--- Compact JSON, with keys in sorted order. An empty table is an array.
---@param value any
---@return string
function json.encode(value)
  local list = {}
  flatten(list, value, 0)
  local tokens = ffi.new('gann_json_token[?]', #list) --[[@as any]]
  for i, token in ipairs(list) do
    local slot = tokens[i - 1]
    slot.kind, slot.size = token.kind, token.size or 0
    if token.text then slot.text = token.text else slot.number = token.number or 0 end
  end
  return file.takeString(core.json_print(file.holding(tokens, list)))
end

return json
