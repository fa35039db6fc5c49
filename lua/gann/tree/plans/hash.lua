-- A hash of texts, by which a model knows plans and filters without keeping what they say.

local MODULUS = 2 ^ 44 - 17 -- a prime, whose products below stay exact

--- Adds a text to a hash, which starts from 0.
---@param value number
---@param text string
---@return number
return function(value, text)
  for i = 1, #text do value = (value * 257 + text:byte(i)) % MODULUS end
  return (value * 257 + 256) % MODULUS
end
