-- What gann.fit prints: on a terminal, a bar and a line for each epoch; elsewhere, nothing unless asked.
local ffi = require 'ffi'
local core = require 'gann.core'
local gann = require 'gann.namespace'
local metrics = require 'gann.train.metrics'

ffi.cdef 'int isatty(int descriptor);'

local BAR_WIDTH, SECONDS_BETWEEN_DRAWS, CLEAR_LINE = 20, 0.1, '\r\27[K'
local NOT_SCORES = { epoch = true, loss = true, lr = true, seconds = true }

---@class gann.Progress
---@field epochs integer
---@field printsEpochs boolean
---@field drawsBar boolean
---@field drawnAt number
---@field visible? boolean
local Progress = {}
Progress.__index = Progress

local function write(...)
  io.stdout:write(...)
  io.stdout:flush()
end

--- Whether there is a bar that is no longer fresh.
---@return boolean
function Progress:isDue() return self.drawsBar and gann.clock() >= self.drawnAt + SECONDS_BETWEEN_DRAWS end

--- Redraws the bar.
---@param epoch integer
---@param done integer
---@param length? integer
---@param tally gann.Tally
function Progress:batch(epoch, done, length, tally)
  self.drawnAt, self.visible = gann.clock(), true
  local position = ('batch %d'):format(done)
  if length then
    local filled = math.floor(BAR_WIDTH * done / length)
    position = ('[%s%s] %d/%d'):format(('='):rep(filled), (' '):rep(BAR_WIDTH - filled), done, length)
  end
  write(CLEAR_LINE, ('epoch %d/%d  %s  loss %.4g'):format(epoch, self.epochs, position, metrics.means(tally).loss))
end

--- Takes the bar off the screen.
function Progress:clear()
  if self.visible then write(CLEAR_LINE) end
  self.visible = false
end

--- Prints an epoch's record.
---@param record table<string, number>
function Progress:epoch(record)
  self:clear()
  if not self.printsEpochs then return end
  local scores = {}
  for name, value in pairs(record) do
    if not NOT_SCORES[name] then scores[#scores + 1] = ('  %s %.4g'):format(name, value) end
  end
  table.sort(scores)
  write(('epoch %d/%d  loss %.4g%s  %.1f s\n'):format(record.epoch, self.epochs, record.loss, table.concat(scores),
    record.seconds))
end

---@param epochs integer
---@param verbose? boolean
---@return gann.Progress
return function(epochs, verbose)
  local isLaunched = core.rank_count() > 1 -- a launcher hides whether its output is a terminal or a log
  local speaks = verbose ~= false and (isLaunched or ffi.C.isatty(1) == 1)
  local progress = { epochs = epochs, drawsBar = speaks and not isLaunched, printsEpochs = verbose or speaks }
  progress.drawnAt = -math.huge
  return setmetatable(progress, Progress)
end
