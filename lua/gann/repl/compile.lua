-- Turns what was typed into a function, without running any of it.

local function compileAs(form, text) return loadstring(form:format(text), '=stdin') end

local function endsEarly(message) return message:find("near '<eof>'$") ~= nil end

local function results(...) return ... end

-- A local would end with its entry, so those outside any block become globals. The text before such a one is a whole
-- chunk, as it is not within a block or a string.
local function withGlobals(text, from)
  local first, last = text:find('%f[%w_]local%s', from)
  if not first then return text end
  local before, after = text:sub(1, first - 1), text:sub(last + 1)
  local names, rest = after:match('^([%w_, ]*)(.*)')
  for _, changed in ipairs { before .. after, before .. names .. ' = nil ' .. rest } do
    if compileAs('%s\n', before) and compileAs('%s\n', changed) then return withGlobals(changed, first) end
  end
  return withGlobals(text, last)
end

--- The entry as a function that returns the values to print. Otherwise nil, the syntax error, and
--- whether more lines could mend it.
---@param text string
---@return function? chunk, string? message, boolean? unfinished
return function(text)
  text = text:gsub('^%s*=', '')
  local isExpression, asExpression = compileAs('return %s\n', text)
  -- Not a tail call, which would take the entry's line out of error messages. This form does not
  -- compile with a closing semicolon, which therefore keeps a call's results from printing.
  local expression = isExpression and compileAs('return (...)(%s\n)', text)
  if expression then return function() return expression(results) end end

  local statement, asStatement = compileAs('%s\n', text)
  if statement then return compileAs('%s\n', withGlobals(text, 1)) end
  if isExpression then return function() isExpression() end end
  ---@cast asExpression string
  ---@cast asStatement string
  if endsEarly(asStatement) then return nil, asStatement, true end
  return nil, endsEarly(asExpression) and asExpression or asStatement, endsEarly(asExpression)
end
