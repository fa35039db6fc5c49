local cases = require 'tests.cases'
local gann = require 'gann'

local normal = cases.normal

local function flipped(x) return x:transpose(x:dim() - 1, x:dim()) end

-- Matrices whose singular values are well apart, and well above zero.
local function spread(batch, rows, columns, symmetric)
  return function(sizeOf)
    local m, n = sizeOf(rows), sizeOf(columns)
    local k = math.min(m, n)
    local u = gann.qr(normal(batch, m, k)(sizeOf))
    local v = symmetric and u or gann.qr(normal(batch, n, k)(sizeOf))
    return gann.cmul(u, gann.linspace(0.6, 1.5, k):double()) * flipped(v)
  end
end

local function square(batch, side) return spread(batch, side, side) end
local function definite(batch, side) return spread(batch, side, side, true) end

-- All the results of fn as one vector. Squares hide the signs of eigenvectors, which rounding may flip.
local function joined(fn, squared)
  return function(a)
    local parts = {}
    for i, part in ipairs { fn(a) } do parts[i] = (squared and gann.cmul(part, part) or part):reshape(-1) end
    return gann.cat(parts, 1)
  end
end

local function pick(fn, position) return function(a) return (select(position, fn(a))) end end

return {
  solve = { gann.solve, square('a', 'b'), normal('a', 'b', 'c'), tolerance = 5 },
  ['solve for vectors'] = { gann.solve, square('a', 'b'), normal('a', 'b'), tolerance = 5 },
  ['solve with one matrix'] = { gann.solve, square(1, 'b'), normal(2, 3, 'b', 'c'), tolerance = 5 },
  ['solve with broadcasting'] = { gann.solve, square(3, 'b'), normal(2, 1, 'b', 2), tolerance = 5 },
  inverse = { gann.inverse, square('a', 'b'), tolerance = 5 },
  det = { gann.det, square('a', 'b'), tolerance = 5 },
  slogdet = { joined(gann.slogdet), square('a', 'b'), tolerance = 5 },
  cholesky = { gann.cholesky, definite('a', 'b') },
  qr = { joined(gann.qr), spread('a', 5, 3), tolerance = 5 },
  ['qr of square matrices'] = { joined(gann.qr), square(2, 'b'), tolerance = 5 },
  ['q of wide matrices'] = { pick(gann.qr, 1), spread(2, 3, 5), tolerance = 50 },
  ['r of wide matrices'] = { pick(gann.qr, 2), spread(2, 3, 5), tolerance = 50 },
  eigh = { joined(gann.eigh, true), definite('a', 'b'), tolerance = 100 },
  eigenvalues = { pick(gann.eigh, 1), definite('a', 'b'), tolerance = 100 },
  eigenvectors = { pick(gann.eigh, 2), definite(2, 5), tolerance = 20 },
  svd = { joined(gann.svd, true), spread('a', 'b', 'c'), tolerance = 100 },
  ['singular values'] = { pick(gann.svd, 2), spread('a', 'b', 'c'), tolerance = 100 },
  ['left singular vectors'] = { pick(gann.svd, 1), spread(2, 5, 3), tolerance = 20 },
  ['right singular vectors'] = { pick(gann.svd, 3), spread(2, 5, 3), tolerance = 20 },
  ['products of many small matrices'] = { gann.bmm, normal(19, 3, 5), normal(19, 5, 6) },
}
