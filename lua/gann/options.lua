-- Tables of options with defaults.
local check = require 'gann.check'
local errors = require 'gann.errors'

local options = {}

--- The default of an option that is nil unless given.
options.NONE = {}
--- The same for an option that takes a tensor. Any other takes a tensor with no axes as its number.
options.TENSOR = {}
--- The default of an option that must be given.
options.REQUIRED = {}

--- A new table of `given` over `defaults`. Unknown keys are refused, and so is anything but true or
--- false for an option whose default is one of those.
---@param owner string for messages
---@param given? table
---@param defaults table<string, any>
---@return table<string, any>
function options.read(owner, given, defaults)
  if type(given) == 'nil' then given = {} end
  if type(given) ~= 'table' or getmetatable(given) then check.refuse(owner .. ': the options', 'a table', given) end
  ---@cast given table
  local result = {}
  for key, value in pairs(given) do
    if type(defaults[key]) == 'nil' then
      errors.raise('%s: unknown option %s; the options are %s', owner, check.show(key), check.listKeys(defaults))
    end
    if type(defaults[key]) == 'boolean' then check.type(owner .. ': ' .. key, value, 'boolean') end
    local isNumber = check.isScalar(value) and not rawequal(defaults[key], options.TENSOR)
    result[key] = isNumber and check.plain(value, owner .. ': ' .. key) or value
  end
  for key, default in pairs(defaults) do
    if type(result[key]) == 'nil' and not rawequal(default, options.NONE) and not rawequal(default, options.TENSOR) then
      errors.check(not rawequal(default, options.REQUIRED), '%s: the option %s is required', owner, key)
      result[key] = default
    end
  end
  return result
end

return options
