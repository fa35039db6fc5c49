-- Turns what was typed into a function, without running any of it.

local function compileAs(form, text) return loadstring(form:format(text), '=stdin') end

local function endsEarly(message) return message:find("near '<eof>'$") ~= nil end

local function results(...) return ... end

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
  -- A local would end with its entry, so a leading one becomes a global.
  if statement then return compileAs('%s\n', (text:gsub('^%s*local%s', ''))) or statement end
  if isExpression then return function() isExpression() end end
  ---@cast asExpression string
  ---@cast asStatement string
  if endsEarly(asStatement) then return nil, asStatement, true end
  return nil, endsEarly(asExpression) and asExpression or asStatement, endsEarly(asExpression)
end
