-- gann.tree.plans: reads PostgreSQL's query plans, and predicts how long they will run.
local binary = require 'gann.tree.plans.binary'
local costLine = require 'gann.tree.plans.cost_line'
local report = require 'gann.tree.plans.report'
local runs = require 'gann.tree.plans.runs'

---@class plans
local plans = {}

--- The runs in a file of EXPLAIN results, as text or JSON: one or several; as psql prints or exports them, or in a
--- log of auto_explain; gzipped or not.
plans.read = runs.read

--- The same from a string.
plans.parse = runs.parse

--- The positions of the runs, in one list for each value of the field `Query`.
plans.byQuery = runs.byQuery

--- A run's plan as a binary tree of {operator =, left =, right =}.
plans.binarize = binary.fromRun

--- Scores predicted milliseconds, one for each run: q-errors, and the total time and regressions of the picks.
plans.report = report.score

--- Fits a line from log cost to log time, and returns a function from runs to milliseconds.
plans.costLine = costLine.predictor

--- Tree networks that learn a plan's running time from recorded runs.
plans.LatencyModel = require 'gann.tree.plans.model'

return require('gann.signatures').enforce('plans.', plans)
