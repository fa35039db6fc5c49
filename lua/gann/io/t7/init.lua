-- Torch7's files. parse.lua reads their values, and convert.lua makes layers of their objects.
local check = require 'gann.check'
local errors = require 'gann.errors'
local options = require 'gann.options'

---@class gann
local gann = require 'gann.namespace'

---@class gann.T7Options
---@field classes? table<string, fun(fields: table): any> by class name, what makes each object of that class
---@field raw? boolean objects stay tables of their fields, with a `className`

--- Reads what `torch.save` wrote, in binary or ASCII, with gann's tensors and layers. It runs no code from the file.
---@param path string
---@param settings? gann.T7Options
---@return any
function gann.loadT7(path, settings)
  check.type('loadT7: the path', path, 'string')
  if settings == 'ascii' or settings == 'binary' then settings = nil end -- torch.load's mode, which the file tells
  local chosen = options.read('loadT7', settings, { classes = {}, raw = false })
  for name, make in pairs(check.type('loadT7: classes', chosen.classes, 'table')) do
    check.type('loadT7: the class ' .. check.type("loadT7: a class's name", name, 'string'), make, 'function')
    errors.check(not chosen.raw, 'loadT7: takes classes or raw, not both')
  end
  return require('gann.io.t7.convert')(path, chosen.classes, chosen.raw)
end
