-- Small query plans for the specs, written as PostgreSQL writes them.
local json = require 'gann.io.json'
local plans = require 'gann.tree.plans'

local support = {}

--- An operator. `children` lists {relationship, operator} pairs.
function support.operator(kind, cost, rows, children)
  local operator = { ['Node Type'] = kind, ['Startup Cost'] = 0, ['Total Cost'] = cost, ['Plan Rows'] = rows }
  for i, child in ipairs(children or {}) do
    operator.Plans = operator.Plans or {}
    operator.Plans[i] = child[2]
    child[2]['Parent Relationship'] = child[1]
  end
  return operator
end

--- The run of a plan, with further top-level fields.
function support.run(plan, fields)
  fields = fields or {}
  fields.Plan = plan
  return plans.parse(json.encode(fields))[1]
end

return support
