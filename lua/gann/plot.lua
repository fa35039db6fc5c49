-- A training history as a table and as curves. A history is a list of records of numbers, one an epoch.
local check = require 'gann.check'
local errors = require 'gann.errors'
local file = require 'gann.io.file'
local options = require 'gann.options'

---@class gann
local gann = require 'gann.namespace'

-- The history as records with an epoch, and their fields: the epoch first, and the rest by name.
local function readHistory(owner, history)
  errors.check(#check.type(owner .. ': the history', history, 'table') > 0, '%s: the history is empty', owner)
  local records, fields, seen = {}, {}, { epoch = true }
  for i, given in ipairs(history) do
    records[i] = { epoch = i }
    local record = type(given) == 'number' and { loss = given } or check.type(owner .. ': a record', given, 'table')
    for name, value in pairs(record --[[@as table<any, any>]]) do
      if gann.isTensor(value) and value:nElement() == 1 then value = value:item() end
      if type(name) == 'string' and type(value) == 'number' then
        records[i][name] = value
        if not seen[name] then seen[name], fields[#fields + 1] = true, name end
      end
    end
  end
  table.sort(fields)
  return records, { 'epoch', unpack(fields) }
end

-- The fewest digits that give the number back.
local function numeral(value)
  local short = ('%.15g'):format(value)
  return tonumber(short) == value and short or ('%.17g'):format(value)
end

-- A name that a spreadsheet reads as text, and never as a formula.
local function cell(name)
  local text = name:gsub('^[=+%-@\t\r]', "'%0")
  return text:find('[^%w_]') and '"' .. text:gsub('"', '""') .. '"' or text
end

--- Writes a history, as `gann.fit` returns it, as CSV with one row an epoch.
---@param path string
---@param history table[]
function gann.saveHistory(path, history)
  check.type('saveHistory: the path', path, 'string')
  local records, fields = readHistory('saveHistory', history)
  local function line(show)
    local cells = {}
    for i, name in ipairs(fields) do cells[i] = show(name) end
    return table.concat(cells, ',') .. '\n'
  end
  local lines = { line(cell) }
  for i, record in ipairs(records) do
    lines[i + 1] = line(function(name) return record[name] and numeral(record[name]) or '' end)
  end
  file.write(path, table.concat(lines))
end

-- A gnuplot string in octal escapes, so that no quote, backquote, macro or line break acts as one. Digits are
-- escaped too, since gnuplot would read one as a fourth digit of the escape before it.
local function quoted(text)
  return '"' .. text:gsub('[^%a ]', function(byte) return ('\\%03o'):format(byte:byte()) end) .. '"'
end

-- Panels of fields: each measure with its twin on the validation data.
local function panelsOf(fields)
  local panels = {}
  for _, name in ipairs(fields) do
    local measure = check.type('gann.plot: a field', name, 'string'):gsub('^val_', '')
    if not panels[measure] then
      panels[measure] = { measure = measure }
      table.insert(panels, measure == 'loss' and 1 or #panels + 1, panels[measure])
    end
    table.insert(panels[measure], name)
  end
  return panels
end

local function pointsOf(records, name, logScale)
  local points = {}
  for _, record in ipairs(records) do
    local value = record[name] or math.huge
    if value < math.huge and value > (logScale and 0 or -math.huge) then
      points[#points + 1] = numeral(record.epoch) .. ' ' .. numeral(value)
    end
  end
  return points
end

local function drawPanel(script, panel, records, logScale)
  local curves = {}
  for i, name in ipairs(panel) do
    curves[i] = "'-' with linespoints linewidth 2 pointtype 7 pointsize 0.5 title " .. quoted(name)
  end
  script[#script + 1] = ('set ylabel %s\nplot %s'):format(quoted(panel.measure), table.concat(curves, ', '))
  for _, name in ipairs(panel) do
    local points = pointsOf(records, name, logScale)
    errors.check(#points > 0, "gann.plot: the history has no finite '%s'%s", name,
      logScale and ' above 0, as log_scale needs' or '')
    script[#script + 1] = table.concat(points, '\n') .. '\ne'
  end
end

-- The picture that a script prints.
local function runGnuplot(script)
  local input, output = os.tmpname(), os.tmpname()
  local succeeded, picture, log = pcall(function()
    file.write(input, script)
    local pipe = assert(io.popen(('gnuplot --default-settings %s 2>&1 >%s; echo "$?"'):format(input, output)))
    local messages = pipe:read('*a')
    pipe:close()
    return file.read(output), messages
  end)
  os.remove(input)
  os.remove(output)
  errors.rethrow(succeeded, picture)
  local messages, status = log:match('^(.-)(%d+)\n$')
  errors.check(status ~= '127', 'gann.plot: gnuplot is not installed; gann.saveHistory writes the numbers as CSV')
  errors.check(status == '0', 'gann.plot: gnuplot failed: %s', messages)
  return picture
end

local TERMINALS = {
  png = 'pngcairo noenhanced size %d,%d', svg = 'svg noenhanced background "white" size %d,%d',
  pdf = 'pdfcairo noenhanced size %d/100.,%d/100.',
}
local PANEL_WIDTH, PANEL_HEIGHT = 720, 360
local NOT_PLOTTED = { epoch = true, lr = true, seconds = true }

--- Draws a history's curves with gnuplot, as a .png, .svg or .pdf file. `fields` names those to draw;
--- by default, the losses and metrics.
---@param path string
---@param history table[]
---@param settings? {fields: string[]?, title: string?, log_scale: boolean?}
function gann.plot(path, history, settings)
  local extension = check.type('gann.plot: the path', path, 'string'):lower():match('[^.]*$')
  local terminal = check.choice("gann.plot: the path's extension", extension, TERMINALS)
  local records, fields = readHistory('gann.plot', history)
  local usual = {}
  for _, name in ipairs(fields) do
    if not NOT_PLOTTED[name] and #pointsOf(records, name) > 0 then usual[#usual + 1] = name end
  end
  local chosen = options.read('gann.plot', settings, { fields = usual, title = '', log_scale = false })
  local panels = panelsOf(check.type('gann.plot: fields', chosen.fields, 'table'))
  errors.check(#panels > 0, 'gann.plot: there is nothing to draw')

  local title = check.type('gann.plot: title', chosen.title, 'string')
  local script = {
    'set encoding utf8',
    'set terminal ' .. terminal:format(PANEL_WIDTH, PANEL_HEIGHT * #panels),
    ('set multiplot layout %d,1 title %s'):format(#panels, quoted(title)),
    'set grid; set key above; set lmargin 12; set xlabel "epoch"',
    #records <= 10 and 'set xtics 1' or '',
    chosen.log_scale and 'set logscale y' or '',
  }
  for _, panel in ipairs(panels) do drawPanel(script, panel, records, chosen.log_scale) end
  file.write(path, runGnuplot(table.concat(script, '\n') .. '\nunset multiplot\n'))
end
