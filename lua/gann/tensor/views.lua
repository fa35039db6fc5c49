-- What `view` remembers of its results: the tensor behind one that had to be a copy, so that a write can reach it, and
-- whether the user asked for a column.
local core = require 'gann.core'

local C = core.C

local views = {}

local originals = setmetatable({}, { __mode = 'k' })

--- The set of views that were given a last axis of size 1, and so are meant to broadcast.
---@type table<gann.Tensor, true>
views.columns = setmetatable({}, { __mode = 'k' })

--- Notes a view of x that has gained a last axis of size 1. Returns the view.
---@param view gann.Tensor
---@param x gann.Tensor
---@return gann.Tensor
function views.noteColumn(view, x)
  local count = C.gann_ndim(view)
  if count > C.gann_ndim(x) and C.gann_size(view, count - 1) == 1 then views.columns[view] = true end
  return view
end

--- x under new sizes. Where its layout allows no such view, a copy to which C refuses writes.
---@param x gann.Tensor
---@param sizes integer[]
---@return gann.Tensor
function views.of(x, sizes)
  local view = core.view_or_copy(x, sizes)
  local original = originals[x] or C.gann_data(view) ~= C.gann_data(x) and not C.gann_is_parameter(x) and x
  if original then originals[view] = original end
  return view
end

--- Calls write(x, a, b, c, d), one of C's functions that work in place. If x is such a copy, it acts as a view would:
--- the write starts from the original's elements, and changes both.
---@param write function
---@param x gann.Tensor
function views.write(write, x, a, b, c, d)
  local original = originals[x]
  if not original or not C.gann_is_live(original) or core.is_parameter(x) or core.numel(x) ~= core.numel(original) then
    return write(x, a, b, c, d)
  end
  local result = core.reshape(original, x:size())
  write(result, a, rawequal(b, x) and result or b, c, d)
  core.copy(original, core.reshape(result, original:size()))
  core.refresh_stand_in(x, result)
end

return views
