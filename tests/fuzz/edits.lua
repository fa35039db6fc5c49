-- Turns a fuzzer's bytes into edits of a JSON text. Changing the text's own bytes would mostly break
-- its syntax, and so test only the JSON library.
local json = require 'gann.io.json'

local edits = {}

local WORDS = {
  '0', '1', '2', '3', '7', '-1', '0.5', '1000', '100000', '2147483647', '9007199254740992', '1e308', 'null', 'true',
  'false', '""', '[]', '{}', '[0]', '[1,1]', '[-1,1e9]', '"float64"', '{"object":1}', '{"object":2}',
  '{"number":"nan"}', '{"bytes":"00"}', '{"class":"nn.Linear"}', '{"gap":"function"}', '{"pairs":[[1,2]]}',
  '{"shape":[1]}', '{"table":{}}', '{"tensor":"output"}',
}

-- The first and last byte of every key and value.
local function spansOf(text)
  local spans = {}
  for first in text:gmatch('[%[{:,]()') do
    local value, after = json.parse(text, first)
    if value ~= nil then spans[#spans + 1] = { first = first, last = after - 1 } end
  end
  return spans
end

--- A function from bytes to an edited text. Of each four, two pick a span, and two pick what takes its
--- place: one of the WORDS, or another span.
function edits.of(text)
  local spans = spansOf(text)
  local function spanAt(high, low) return spans[(high * 256 + low) % #spans + 1] end
  return function(bytes)
    local chosen = {}
    for at = 1, math.min(#bytes, 32) - 3, 4 do
      local a, b, c, d = bytes:byte(at, at + 3)
      local source = spanAt(c, d)
      local replacement = c < 128 and WORDS[d % #WORDS + 1] or text:sub(source.first, source.last)
      chosen[#chosen + 1] = { span = spanAt(a, b), replacement = replacement }
    end
    table.sort(chosen, function(x, y) return x.span.first > y.span.first end)
    local edited, untouched = text, #text
    for _, edit in ipairs(chosen) do
      if edit.span.last <= untouched then
        edited = edited:sub(1, edit.span.first - 1) .. edit.replacement .. edited:sub(edit.span.last + 1)
        untouched = edit.span.first - 1
      end
    end
    return edited
  end
end

return edits
