-- Takes psql's tables off a text: ASCII or Unicode, with any border, expanded or wrapped; and the margins of quoted
-- text. Every line keeps its number and its indentation beside the others.
local frames = {}

local SIDES, LINE_BREAKS, WRAPS = { '|', '│', '║' }, { '+', '↵' }, { '.', '…' }
local SPACE, TAB = (' \t'):byte(1, 2)
-- What starts each line of a quoted mail, of a comment in code, and of a service's output in `docker compose logs`.
local MARGINS = { '^[ >]*>', '^ *%-%-%f[ ]', '^ *#+', '^ *//+', '^ *%*%f[ ]', '^%w[%w_.-]* +|' }

-- The length of the mark that starts at `position`, if one does.
local function markAt(line, position, marks)
  for _, mark in ipairs(marks) do
    if line:sub(position, position + #mark - 1) == mark then return #mark end
  end
end

-- Moves `last` back over any spaces, and then over one of the marks. Also returns whether there was a mark.
local function endBefore(line, last, marks)
  while line:byte(last) == SPACE or line:byte(last) == TAB do last = last - 1 end
  for _, mark in ipairs(marks) do
    if last >= #mark and markAt(line, last - #mark + 1, { mark }) then return last - #mark, true end
  end
  return last, false
end

-- The first and the last byte of a line's cell, and the last before a mark that wraps it to the next line.
local function cellOf(line)
  local first, position = 1, line:match('^ *()')
  position = position + (markAt(line, position, SIDES) or 0)
  if line:byte(position - 1) ~= SPACE then first = position end
  position = line:match('^ *QUERY PLAN *()', position) or line:match('^ *()', position) -- the expanded form's label
  local side = markAt(line, position, SIDES)
  if side then first = position + side end

  local last = endBefore(line, #line, SIDES)
  local beforeWrap, wraps = endBefore(line, last, WRAPS)
  return first, (endBefore(line, endBefore(line, last, LINE_BREAKS), {})), wraps and beforeWrap
end

--- The text without the sides of psql's tables, and with wrapped lines joined.
---@param text string
---@return string
function frames.remove(text)
  local pieces, owed = {}, 0 -- the line breaks to write once a wrapped line ends
  local whole -- the previous line with its mark, if it seemed to wrap
  for line in (text .. '\n'):gmatch('([^\n]*)\n') do
    local first, last, beforeWrap = cellOf(line)
    local continues = whole and markAt(line, first, WRAPS)
    if continues then
      first = first + continues
    elseif #pieces > 0 then
      if whole then pieces[#pieces] = whole end -- it ended in a full stop of its own
      pieces[#pieces + 1], owed = ('\n'):rep(owed), 0
    end
    whole, owed = beforeWrap and line:sub(first, last) or nil, owed + 1
    pieces[#pieces + 1] = line:sub(first, beforeWrap or last)
  end
  return table.concat(pieces)
end

local function marginOf(line)
  for _, pattern in ipairs(MARGINS) do
    local margin = line:match(pattern)
    if margin then return margin end
  end
end

--- The text without the margins that its operators have. Elsewhere the same marks may be part of a condition.
---@param text string
---@return string
function frames.removeMargins(text)
  local found = {}
  for line in text:gmatch('[^\n]+') do
    local margin = marginOf(line)
    if margin and (line:find('(cost=', 1, true) or line:find('"Node Type"', 1, true)) then found[margin] = true end
  end
  if not next(found) then return text end
  return (text:gsub('[^\n]+', function(line)
    local margin = marginOf(line)
    return found[margin] and line:match('^ ?(.*)', #margin + 1)
  end))
end

return frames
