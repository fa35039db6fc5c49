-- Geometric algebras of any signature, and their subalgebras. Users and saved files know the class as
-- upstride.Algebra.
local ffi = require 'ffi'
local check = require 'gann.check'
local class = require 'gann.class'
local core = require 'gann.core'
local errors = require 'gann.errors'
local options = require 'gann.options'

--- A Clifford algebra. `signature` counts the vectors that square to 1, -1 and 0, and `blades`, such
--- as {'', '12'}, picks a subalgebra and its order.
---@class upstride.Algebra: gann.Object
---@field signature integer[]
---@field blades string[] the names of the blades, the scalar '' first
---@field size integer the number of blades
---@field products integer how many real products a linear layer uses for one geometric product
---@field handle ffi.cdata*
---@overload fun(given: {signature: integer[], blades?: string[]}): upstride.Algebra
local Algebra = class.define('upstride.Algebra')

Algebra.immutable = true
for _, part in ipairs { 'functions', 'embeddings' } do
  for name, method in pairs(require('gann.algebra.' .. part)) do Algebra[name] = method end
end

local function readSignature(given)
  check.list('Algebra: signature', given)
  errors.check(#given >= 1 and #given <= 3, 'Algebra: signature must be {p, q, r}, as in {3, 0, 1}')
  local signature = {}
  for i = 1, 3 do signature[i] = check.integer('Algebra: a count of vectors', given[i] or 0, 0, 2 ^ 30) end
  return signature
end

-- The names as C strings, which live as long as the list does.
local function readBlades(names)
  if type(names) == 'nil' then return nil, 0 end
  check.list('Algebra: blades', names)
  local strings = ffi.new('const char *[?]', #names) --[[@as any]]
  for i = 1, #names do
    if type(names[i]) ~= 'string' or names[i]:find('%D') then
      check.refuse('Algebra: a blade', "a string of digits, such as '' or '12'", names[i])
    end
    strings[i - 1] = names[i]
  end
  return strings, #names
end

---@param given {signature: integer[], blades?: string[]}
function Algebra:init(given)
  given = options.read('Algebra', given, { signature = options.REQUIRED, blades = options.NONE })
  self.signature = readSignature(given.signature)
  self.handle = core.algebra_new(self.signature[1], self.signature[2], self.signature[3], readBlades(given.blades))
  self.size = core.algebra_blades(self.handle)
  self.products = core.algebra_real_products(self.handle)
  self.blades = {}
  for i = 1, self.size do self.blades[i] = core.algebra_blade_name(self.handle, i - 1) end
end

--- Blade i times blade j, as the index of a blade and its sign: 1, -1, or 0 if the product vanishes.
---@param i integer
---@param j integer
---@return integer k, integer sign
function Algebra:unitMultiplier(i, j)
  local what = 'unitMultiplier: a blade'
  local k, sign = core.algebra_multiply(self.handle, check.integer(what, i) - 1, check.integer(what, j) - 1)
  return k + 1, sign
end

function Algebra:__eq(other) return tostring(self) == tostring(other) end

function Algebra:__tostring()
  return ("Cl(%s) {'%s'}"):format(table.concat(self.signature, ','), table.concat(self.blades, "', '"))
end

--- Returns `value`, which must be an algebra.
---@param owner string for messages
---@param value any
---@return upstride.Algebra
function Algebra.check(owner, value)
  if not class.isInstance(value, Algebra) then check.refuse(owner .. ': the algebra', 'an upstride.Algebra', value) end
  return value
end

--- The real numbers: the algebra with one blade.
Algebra.REAL = Algebra { signature = { 0, 0, 0 } }

return Algebra
