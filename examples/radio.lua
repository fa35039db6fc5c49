-- Tells radio modulations apart from their I/Q samples, with a complex network and its real twin.
local argparse = require 'argparse'
local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local upstride = require 'gann.upstride'

local parser = argparse('radio', 'Classifies generated radio signals with a complex and a real network.')
parser:option('--signals', 'Training signals of each modulation.', '1000'):convert(tonumber)
parser:option('--snr', 'The signal-to-noise ratio, in dB.', '5'):convert(tonumber)
parser:option('--epochs', 'Passes over the signals.', '4'):convert(tonumber)
parser:option('--seed', 'For the signals and the initial weights.', '1'):convert(tonumber)
parser:option('--device', 'Where to compute.', 'cpu'):choices { 'cpu', 'cuda' }
local args = parser:parse()

local complex, real = upstride.type1, upstride.type0
local SYMBOLS, SAMPLES_PER_SYMBOL = 64, 2
local LENGTH = SYMBOLS * SAMPLES_PER_SYMBOL

-- Complex tensors are stacked: all real parts, then all imaginary ones.
local function phasor(angle) return gann.cat(gann.cos(angle), gann.sin(angle), 1) end

local function phaseKeying(points)
  return function(count) return phasor(gann.zeros(count, SYMBOLS):random(points) * (2 * math.pi / points)) end
end

local function amplitudeKeying(levels, inQuadrature)
  return function(count)
    local symbols = gann.zeros(2 * count, SYMBOLS):random(levels) - (levels + 1) / 2
    if not inQuadrature then symbols:narrow(1, count + 1, count):zero() end
    return symbols / math.sqrt((inQuadrature and 2 or 1) * (levels ^ 2 - 1) / 12)
  end
end

-- Each draws symbols of unit power: BPSK, QPSK, 8-PSK, 4-PAM and 16-QAM.
local MODULATIONS = {
  phaseKeying(2), phaseKeying(4), phaseKeying(8), amplitudeKeying(4, false), amplitudeKeying(4, true),
}

-- What a receiver sees, as (count, I and Q, length): an unknown phase that drifts, and noise.
local function receive(symbols, count)
  local held = symbols:unsqueeze(3):expand(2 * count, SYMBOLS, SAMPLES_PER_SYMBOL):view(2 * count, LENGTH)
  local drift = gann.zeros(count, 1):uniform(-0.01, 0.01)
  local angle = gann.rand(count, 1) * (2 * math.pi) + gann.cmul(drift, gann.range(1, LENGTH))
  local noise = gann.randn(2 * count, LENGTH) * math.sqrt(10 ^ (-args.snr / 10) / 2)
  return complex.Upstride2TF('unstack')(upstride.cmul(complex.algebra, held, phasor(angle)) + noise)
end

local function dataSet(count)
  local signals, labels = {}, {}
  for class, draw in ipairs(MODULATIONS) do
    signals[class], labels[class] = receive(draw(count), count), gann.full({ count }, class, 'int64')
  end
  return gann.cat(signals, 1), gann.cat(labels, 1)
end

-- Real layers, from a bank of filters' responses to the scores.
local function classifier()
  return nn.Sequential(real.BatchNormalization(),
    real.Conv1D(32, 1), real.BatchNormalization(), real.Activation('relu'),
    real.GlobalAveragePooling1D(), real.Dense(32, { activation = 'relu' }), real.Dense(#MODULATIONS))
end

-- Complex products and modReLU commute with a turn of phase, and the modulus forgets it: this network
-- scores a signal the same at any phase. Its twin, of equal real width, has to learn that.
local function complexNetwork()
  return nn.Sequential(complex.TF2Upstride('stack'), complex.Reshape { 1, LENGTH },
    complex.Conv1D(16, 4, { strides = 2, use_bias = false }), complex.ModReLU(),
    complex.Conv1D(16, 3, { use_bias = false }), complex.Upstride2TF('modulus'), classifier())
end

local function realNetwork()
  return nn.Sequential(real.Conv1D(32, 4, { strides = 2, activation = 'relu' }),
    real.Conv1D(32, 3, { activation = 'relu' }), classifier())
end

gann.manualSeed(args.seed)
local signals, labels = dataSet(args.signals)
local testSignals, testLabels = dataSet(400)

for _, entry in ipairs { { 'real', realNetwork() }, { 'complex', complexNetwork() } } do
  local name, model = unpack(entry)
  if args.device == 'cuda' then model:cuda() end
  gann.fit(model, signals, labels, {
    criterion = nn.CrossEntropyCriterion(),
    optimizer = optim.Adam(model, { lr = 1e-2 }),
    schedule = optim.oneCycle(),
    epochs = args.epochs,
  })
  local scores = gann.evaluate(model, testSignals, testLabels, { metrics = { 'accuracy' } })
  print(('%-7s %5d parameters, test accuracy %.1f%%'):format(name, model:parameterCount(), 100 * scores.accuracy))
end
