-- What the Fashion-MNIST examples share: options, the data, and the training run.
local argparse = require 'argparse'
local data = require 'gann.data'
local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'

local fashion = {}

local MEAN, DEVIATION = 72.9, 90.0 -- of the training set's bytes

--- A parser with the common options.
function fashion.parser(name, description, epochs)
  local parser = argparse(name, description)
  parser:option('--data', "The folder of the four IDX files; Debian's package is dataset-fashion-mnist.",
    '/usr/share/datasets/fashion-mnist')
  parser:option('--epochs', 'Passes over the training set.', tostring(epochs)):convert(tonumber)
  parser:option('--seed', 'For the initial weights and the shuffling.', '1'):convert(tonumber)
  parser:option('--device', 'Where to compute.', 'cpu'):choices { 'cpu', 'cuda' }
  return parser
end

local function readIdx(folder, name)
  local path = ('%s/%s-ubyte'):format(folder, name)
  local unpacked = io.open(path)
  if unpacked then unpacked:close() end
  return data.idx(unpacked and path or path .. '.gz')
end

--- The images of 'train' or 't10k' as bytes, (count, 28, 28).
function fashion.images(folder, part) return readIdx(folder, part .. '-images-idx3') end

-- Standardised images (count, 1, 28, 28), and classes from 1.
local function load(folder, part)
  local images = fashion.images(folder, part):float():add(-MEAN):div(DEVIATION)
  return images:unsqueeze(2), readIdx(folder, part .. '-labels-idx1'):long():add(1)
end

--- Trains the model over one cycle of the learning rate, and prints its test accuracy. `options` may replace
--- gann.fit's `optimizer`, `batch_size` and `augment`.
function fashion.train(model, args, options)
  options = options or {}
  local images, labels = load(args.data, 'train')
  local testImages, testLabels = load(args.data, 't10k')
  if args.device == 'cuda' then model:cuda() end

  local start = gann.clock()
  gann.fit(model, images, labels, {
    criterion = nn.CrossEntropyCriterion { label_smoothing = 0.1 },
    optimizer = options.optimizer or optim.Adam(model, { lr = 4e-3 }),
    schedule = optim.oneCycle(),
    epochs = args.epochs,
    batch_size = options.batch_size or 64,
    augment = options.augment,
    metrics = { 'accuracy' },
  })
  print(('trained in %.0f s'):format(gann.clock() - start))
  local scores = gann.evaluate(model, testImages, testLabels, { metrics = { 'accuracy' } })
  print(('test accuracy %.1f%%'):format(100 * scores.accuracy))
end

return fashion
