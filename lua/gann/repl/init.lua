-- The read-eval-print loop.
local compile = require 'gann.repl.compile'
local complete = require 'gann.repl.complete'
local errors = require 'gann.errors'
local help = require 'gann.repl.help'
local interrupt = require 'gann.interrupt'
local names = require 'gann.repl.names'
local show = require 'gann.repl.show'
local terminal = require 'gann.repl.terminal'

local repl = {}

local EINTR = 4
local OWN_SOURCES = errors.GENERATED:match('.*/')

local function isOwnSource(source) return source:sub(1, #OWN_SOURCES) == OWN_SOURCES end

-- gann's own code stops only where it polls or, after a second Ctrl-C, as it calls into C, where
-- it must expect an error anyway. So scopes, recording and modes are always put back.
local function mayStop(source, presses)
  return not isOwnSource(source) or presses > 1 and source == errors.GENERATED
end

--- Makes Ctrl-C raise the error 'interrupted'. Compiled loops would ignore it, so users' code that
--- loads from now on is interpreted.
function repl.catchInterrupts()
  local funcinfo = require('jit.util').funcinfo
  jit.attach(function(prototype) ---@diagnostic disable-line: undefined-field
    if not isOwnSource(funcinfo(prototype).source) then jit.off(prototype) end
  end, 'bc')
  terminal.catchInterrupts(mayStop)
  interrupt.setHandler(terminal.poll)
end

-- A reader takes a prompt and returns a line; nil at the end of input, and false after Ctrl-C.
local function terminalReader()
  local history = os.getenv('GANN_HISTORY') or (os.getenv('HOME') or '.') .. '/.gann_history'
  terminal.open(history, complete)
  return function(prompt)
    local line = terminal.read(prompt)
    if not line then io.stdout:write('\n') end
    if line and line:find('%S') then terminal.remember(history, line) end
    return line
  end
end

local function readPiped()
  local line, _, code = io.stdin:read('*l')
  terminal.forget() -- there is nothing to interrupt yet
  if code == EINTR then return false end
  return line
end

local function printResults(...)
  local shown = {}
  for i = 1, select('#', ...) do shown[i] = show((select(i, ...))) end
  local line = table.concat(shown, '\t')
  if #shown > 0 then io.stdout:write(line:find('\n') and table.concat(shown, '\n') or line, '\n') end
end

-- The message, with the calls that led to it from users' files.
local function explain(problem)
  local lines = { type(problem) == 'string' and problem or show(problem) }
  for level = 2, 30 do
    local frame = debug.getinfo(level, 'Sl')
    if not frame then break end
    if frame.source:find('^@') and not isOwnSource(frame.source) then
      local place = ('%s:%d'):format(frame.short_src, frame.currentline)
      if not lines[1]:find(place .. ':', 1, true) then lines[#lines + 1] = '  at ' .. place end
    end
  end
  return table.concat(lines, '\n')
end

--- Writes a problem to standard error, after whatever was printed before it.
---@param message any
function repl.complain(message)
  io.stdout:flush()
  io.stderr:write(tostring(message), '\n')
end

--- Like `xpcall`, and the one place where Ctrl-C ends: no `pcall` within can hold it.
---@param action function
---@param handler function
---@param ... any
---@return boolean succeeded, any message
function repl.call(action, handler, ...)
  local succeeded, message = xpcall(action, handler, ...)
  terminal.forget()
  return succeeded, message
end

local function protected(action)
  local succeeded, message = repl.call(action, explain)
  if not succeeded then repl.complain(message) end
  io.stdout:flush()
end

-- Reads lines until they make a whole entry, and answers it. Returns false at the end of input.
local function answerEntry(read)
  local text = read('gann> ')
  if not text then return text ~= nil end
  local topic = text:match('^%s*%?%s*(.-)%s*$')
  if topic then
    protected(function() io.stdout:write(help(topic), '\n') end)
    return true
  end
  local chunk, message, unfinished = compile(text)
  while unfinished do
    local more = read('  ... ')
    if more == nil then repl.complain(message) end
    if not more then return more ~= nil end
    text = text .. '\n' .. more
    chunk, message, unfinished = compile(text)
  end
  if chunk then protected(function() printResults(chunk()) end) else repl.complain(message) end
  return true
end

--- Runs the loop until the input ends. gann's modules become globals, where those names are free.
function repl.run()
  for _, name in ipairs(names.GLOBALS) do
    if type(rawget(_G, name)) == 'nil' then rawset(_G, name, names.module(name)) end
  end
  local read = readPiped
  if terminal.isPresent() then
    read = terminalReader()
    io.stdout:write(('gann %s. Type ? for help, and Ctrl-D to leave.\n'):format(names.module('gann').version))
  end
  repeat until not answerEntry(read)
end

return repl
