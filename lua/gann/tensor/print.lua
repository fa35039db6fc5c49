-- Tensors as text, in Torch7's layout. Large ones show only their edges.
local ELIDE_ABOVE, EDGE, GAP = 1000, 3, '...'

-- The positions to show out of `count`, and after how many of them the gap comes.
local function shown(count, elide)
  local positions, cut = {}, elide and count > 2 * EDGE
  for i = 1, cut and 2 * EDGE or count do positions[i] = cut and i > EDGE and count - 2 * EDGE + i or i end
  return positions, cut and EDGE or nil
end

local function numberFormat(pages)
  local whole, largest, smallest = true, 0, math.huge
  for _, page in ipairs(pages) do
    for _, row in ipairs(page.rows) do
      for _, value in ipairs(row) do
        local size = math.abs(value)
        if size > 0 and size < math.huge then
          whole, largest, smallest = whole and size % 1 == 0, math.max(largest, size), math.min(smallest, size)
        end
      end
    end
  end
  if whole and largest <= 2 ^ 53 then return '%.0f' end
  return (largest >= 1e5 or largest < 1e-2 or smallest < 1e-4) and '%.4e' or '%.4f'
end

-- The matrices of the last two axes, each with its label and the rows to show; and where gaps come.
local function readPages(x)
  local elide, sizes = x:nElement() > ELIDE_ABOVE, x:size()
  if #sizes < 2 then x = x:view(-1, 1) end
  local rows, rowGap = shown(x:size(-2), elide)
  local columns, columnGap = shown(x:size(-1), elide)
  local numbers, pageGap = shown(x:nElement() / x:size(-2) / x:size(-1), elide)
  local pages = {}
  for i, number in ipairs(numbers) do
    local page, label, rest = x, '.,.', number - 1
    for d = #sizes - 2, 1, -1 do
      local index = rest % sizes[d] + 1
      page, label, rest = page:select(d, index), index .. ',' .. label, math.floor(rest / sizes[d])
    end
    local cut = {}
    for r, row in ipairs(rows) do cut[r] = page:select(1, row):index(1, columns):totable() end
    pages[i] = { label = #sizes > 2 and ('(%s) ='):format(label), rows = cut }
  end
  return pages, { page = pageGap, row = rowGap, column = columnGap }
end

local function body(x)
  local pages, gaps = readPages(x)
  local format, width, lines = numberFormat(pages), 0, {}
  for _, page in ipairs(pages) do
    for _, row in ipairs(page.rows) do
      for i, value in ipairs(row) do
        row[i] = format:format(value)
        width = math.max(width, #row[i] + (value < 0 and 0 or 1))
      end
    end
  end
  for p, page in ipairs(pages) do
    if p > 1 then lines[#lines + 1] = '' end
    lines[#lines + 1] = page.label or nil
    for r, row in ipairs(page.rows) do
      for i, cell in ipairs(row) do row[i] = (' '):rep(width - #cell) .. cell end
      if gaps.column then table.insert(row, gaps.column + 1, ' ' .. GAP) end
      lines[#lines + 1] = table.concat(row, ' ')
      if r == gaps.row then lines[#lines + 1] = ' ' .. GAP end
    end
    if p == gaps.page then lines[#lines + 1] = '\n' .. GAP end
  end
  return table.concat(lines, '\n') .. '\n'
end

---@param x gann.Tensor
---@return string
return function(x)
  local size = x:dim() > 0 and 'of size ' .. tostring(x:size()) or 'with no axes'
  local footer = ('[%s %s%s]'):format(x:type(), size, x:device() == 'cpu' and '' or ' on ' .. x:device())
  return (x:nElement() > 0 and body(x:detach()) or '') .. footer
end
