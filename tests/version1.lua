-- Users' classes and a run of gann.fit, as tests/fixtures/version1/ holds them. The first release wrote those files
-- with `require('tests.version1').write()`.
local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'

local FOLDER = 'tests/fixtures/version1/'
local version1 = { USERS = FOLDER .. 'users.safetensors', RUN = FOLDER .. 'run.safetensors' }

local x = gann.range(1, 24):sin():view(12, 2)
version1.x = x

-- Its init changes its argument, and its forward leaves a field with a history, which version 1 did not save.
local Tuned = nn.class('version1.Tuned')
function Tuned:init(body)
  body:get(1).weight:normal(0, 0.02)
  self.body, self.latest = body:add(nn.Linear(2, 2)), gann.zeros(1)
end
function Tuned:forward(input)
  self.latest = self.body(input) + self.latest:sum() * 0
  return self.latest
end

local Reading = nn.class('version1.Reading')
function Reading:init(path) self:addParameter('weight', gann.loadNpy(path)) end
function Reading:forward(input) return input * self.weight end

local Closing = nn.class('version1.Closing', nn.Linear)
function Closing:init(size)
  nn.Linear.init(self, size, size)
  local gain = self:addParameter('gain', gann.rand(size))
  self.scaled = function(input) return gann.cmul(input, gain) end
end
function Closing:forward(input) return self.scaled(nn.Linear.forward(self, input)) end

--- Trains for three epochs of three steps, and returns the model and the history.
function version1.train(settings)
  local model = nn.Sequential(nn.Linear(2, 3), nn.BatchNormalization(3), nn.Linear(3, 2, false))
  for _, tensor in ipairs(model:trainable()) do tensor:copy(gann.range(1, tensor:nElement()):cos():viewAs(tensor)) end
  settings.criterion, settings.optimizer = nn.MSECriterion(), optim.SGD(model, { lr = 0.1, momentum = 0.9 })
  settings.epochs, settings.batch_size, settings.shuffle, settings.verbose = 3, 4, false, false
  settings.metrics, settings.validation, settings.early_stopping = 'mae', { x, x }, 3
  return model, gann.fit(model, x, x, settings)
end

function version1.write()
  gann.saveNpy('absent.npy', gann.randn(2, 2))
  local model = nn.Sequential(Tuned(nn.Sequential(nn.Linear(2, 2))), Reading('absent.npy'), Closing(2))
  gann.save(version1.USERS, { model = model, output = model(x):detach() })
  os.remove('absent.npy')
  version1.train { checkpoint = version1.RUN, on_batch = function(news) return news.step == 5 and 'stop' end }
end

return version1
