-- Torch7's confusion matrix.
local check = require 'gann.check'
local class = require 'gann.class'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'

---@class optim
local optim = {}

--- Counts each true class, by row, against each predicted one, in `mat`: ConfusionMatrix(count or names). The share
--- that is right is `totalValid`; by class, `valids`; and the mean of those, `averageValid`. `unionvalids` and
--- `averageUnionValid` are the intersection over the union.
---@class optim.ConfusionMatrix
---@field mat gann.Tensor
---@field nclasses integer
---@field classes any[]
---@field [string] any
---@overload fun(count: integer|any[], names?: any[]): optim.ConfusionMatrix
local ConfusionMatrix = class.define('optim.ConfusionMatrix')
optim.ConfusionMatrix = ConfusionMatrix

---@param count integer|any[] the number of classes, or their names
---@param names? any[]
function ConfusionMatrix:init(count, names)
  local isList = type(count) == 'table' and not names
  if isList then names = count --[[@as any[] ]] end
  self.nclasses = check.integer('ConfusionMatrix: the number of classes', isList and #names or count, 1)
  self.classes = check.list('ConfusionMatrix: the names', names or {})
  errors.check(not names or #names == self.nclasses, 'ConfusionMatrix: there are %d names for %d classes',
    #self.classes, self.nclasses)
  self.mat = gann.LongTensor(self.nclasses, self.nclasses)
end

-- An int64 vector of classes, from labels or from rows of scores.
local function classesOf(self, what, values)
  values = check.tensor('ConfusionMatrix: ' .. what, values):detach()
  if values:dim() == 2 and values:size(2) == self.nclasses and self.nclasses > 1 then
    local best, classes = values:max(2)
    errors.check(not best:isnan():any(), 'ConfusionMatrix: %s hold NaN', what)
    return classes:view(-1):cpu()
  end
  errors.check(values:dim() <= 1 or values:dim() == 2 and values:size(2) == 1,
    'ConfusionMatrix: %s must be labels, or rows of %d scores, not %s', what, self.nclasses, values:size())
  local labels = values:view(-1):cpu():double()
  errors.check(labels:eq(gann.floor(labels):clamp(1, self.nclasses)):all(),
    'ConfusionMatrix: %s must be whole numbers from 1 to %d', what, self.nclasses)
  return labels:long()
end

--- Counts a batch. Each argument is a vector of labels, or a matrix with a row of scores for each sample.
---@param predictions gann.Tensor
---@param targets gann.Tensor
function ConfusionMatrix:batchAdd(predictions, targets)
  local columns, rows = classesOf(self, 'the predictions', predictions), classesOf(self, 'the targets', targets)
  errors.check(columns:isSameSizeAs(rows), 'ConfusionMatrix: there are %s predictions for %s targets', columns:size(),
    rows:size())
  self.mat:view(-1):indexAdd(1, (rows - 1) * self.nclasses + columns, gann.full(rows:size(), 1, 'int64'))
end

local function asBatch(what, value)
  if type(value) == 'number' then return gann.DoubleTensor { value } end
  return check.tensor('ConfusionMatrix: ' .. what, value):view(1, value:nElement())
end

--- Counts one sample. Each argument is a label, or a vector of scores.
---@param prediction integer|gann.Tensor
---@param target integer|gann.Tensor
function ConfusionMatrix:add(prediction, target)
  gann.scope(function() self:batchAdd(asBatch('the prediction', prediction), asBatch('the target', target)) end)
end

--- Clears the counts.
function ConfusionMatrix:zero() self.mat:zero() end

--- Torch7's call before reading the shares. Here they are always current.
function ConfusionMatrix.updateValids(_) end

-- A class that is never the target has the share NaN, and stays out of the means.
local function meanOverTargets(self, shares)
  local present = shares:maskedSelect(self.mat:sum(2):view(-1):gt(0))
  return present:nElement() > 0 and present:mean():item() or 0
end

local function hitsOver(self, totals) return gann.cdiv(self.mat:diag():double(), totals:view(-1):double()) end

ConfusionMatrix.getters = {
  valids = function(self) return hitsOver(self, self.mat:sum(2)) end,
  unionvalids = function(self)
    return hitsOver(self, self.mat:sum(2):view(-1) + self.mat:sum(1):view(-1) - self.mat:diag())
  end,
  totalValid = function(self) return self.mat:trace():item() / math.max(self.mat:sum():item(), 1) end,
  averageValid = function(self) return meanOverTargets(self, self.valids) end,
  averageUnionValid = function(self) return meanOverTargets(self, self.unionvalids) end,
}

function ConfusionMatrix:__tostring()
  local lines, shares = { 'Rows are true classes, and columns predicted ones.' }, self.valids:totable()
  local cell = '%' .. #('%d'):format(self.mat:max():item()) + 2 .. 'd'
  for row, counts in ipairs(self.mat:totable()) do
    for column, count in ipairs(counts) do counts[column] = cell:format(count) end
    local share = shares[row] == shares[row] and ('%.2f%%'):format(100 * shares[row]) or '-'
    lines[#lines + 1] = ('%s  %7s  %s'):format(table.concat(counts), share, self.classes[row] or row)
  end
  lines[#lines + 1] = ('%.2f%% right; the mean over classes is %.2f%%, and of intersection over union %.2f%%')
    :format(100 * self.totalValid, 100 * self.averageValid, 100 * self.averageUnionValid)
  return table.concat(lines, '\n')
end

return optim
