-- Users' classes and a run of gann.fit, as each folder tests/fixtures/versionN/ holds them. The first release with
-- format version N wrote those files, with `require('tests.released').write(N)`.
local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local zoo = require 'tests.zoo'

local released = { VERSIONS = { 1, 2 } }

function released.path(version, name) return ('tests/fixtures/version%d/%s.safetensors'):format(version, name) end

local x = gann.range(1, 24):sin():view(12, 2)
released.x = x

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
function released.train(settings)
  local model = nn.Sequential(nn.Linear(2, 3), nn.BatchNormalization(3), nn.Linear(3, 2, false))
  for _, tensor in ipairs(model:trainable()) do tensor:copy(gann.range(1, tensor:nElement()):cos():viewAs(tensor)) end
  settings.criterion, settings.optimizer = nn.MSECriterion(), optim.SGD(model, { lr = 0.1, momentum = 0.9 })
  settings.epochs, settings.batch_size, settings.shuffle, settings.verbose = 3, 4, false, false
  settings.metrics, settings.validation, settings.early_stopping = 'mae', { x, x }, 3
  return model, gann.fit(model, x, x, settings)
end

-- Layers that came with version 2, each with an input.
local function laterLayers()
  local equivariant, quaternion = require 'gann.equivariant', require('gann.upstride').type2
  local euclidean = equivariant.layers(equivariant.Algebra { signature = { 3 } })
  return {
    { nn.Sequential(nn.LSTM(2, 3), nn.LayerNorm(3), nn.GRU(3, 4), nn.MultiHeadAttention(4, 2)), gann.randn(2, 3, 2) },
    { nn.Sequential(quaternion.Bidirectional(quaternion.GRU(2)), quaternion.LayerNormalization()),
      gann.randn(4, 3, 2) },
    { quaternion.Conv3D(1, 2, { padding = 'same', padding_mode = 'circular' }), gann.randn(4, 1, 2, 2, 2) },
    { quaternion.Fourier2D(1, 2), gann.randn(4, 1, 4, 4) },
    { nn.Sequential(euclidean.Linear(2), euclidean.Gate(), euclidean.LayerNorm()), gann.randn(8, 3) },
  }
end

function released.write(version)
  for name, make in pairs(zoo.models) do
    local model, input = make()
    zoo.outputOf(model, input)
    gann.save(released.path(version, name), { model = model, output = zoo.outputOf(model:evaluate(), input):detach() })
  end
  local layers = laterLayers()
  for _, entry in ipairs(layers) do entry.output = entry[1](entry[2]):detach() end
  gann.save(released.path(version, 'layers'), layers)

  gann.saveNpy('absent.npy', gann.randn(2, 2))
  local model = nn.Sequential(Tuned(nn.Sequential(nn.Linear(2, 2))), Reading('absent.npy'), Closing(2))
  gann.save(released.path(version, 'users'), { model = model, output = model(x):detach() })
  os.remove('absent.npy')
  released.train {
    checkpoint = released.path(version, 'run'), on_batch = function(news) return news.step == 5 and 'stop' end,
  }
end

return released
