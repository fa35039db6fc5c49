-- Learns the distribution of Fashion-MNIST's images, then completes test images of which half is hidden.
-- The model never trains on this task: any pixels may be the missing ones.
local data = require 'gann.data'
local gann = require 'gann'
local nn = require 'gann.nn'
local spn = require 'gann.spn'
local fashion = dofile((arg[0]:match('^(.*/)') or '') .. 'fashion.lua')

local parser = fashion.parser('spn_inpainting', 'Completes half-hidden images with a sum-product network.', 2)
parser:option('--channels', 'Distributions for each part of an image.', '128'):convert(tonumber)
parser:option('--output', 'The picture to write.', 'completions.png')
local args = parser:parse()
gann.manualSeed(args.seed)

local SIDE, SHOWN = 28, 16
local FIRST, SECOND = { 1, SIDE / 2 }, { SIDE / 2 + 1, SIDE }
local HALVES = { { FIRST, {} }, { SECOND, {} }, { {}, FIRST }, { {}, SECOND } }

local function read(part) return fashion.images(args.data, part):to('float32', args.device):div(255) end

-- Strips of seven rows are mixtures of independent pixels, and the root mixes products of the strips.
local function network(channels)
  local strips = spn.Sum { in_features = 4, in_channels = channels, out_channels = channels }
  strips.logits:copy((gann.eye(channels) * 8):expand(strips.logits:size())) -- each starts by passing one channel on
  return nn.Sequential(
    spn.Normal { in_features = SIDE * SIDE, multiplicity = channels, min_std = 0.1 },
    spn.Product { in_features = SIDE * SIDE, cardinality = 7 * SIDE },
    strips,
    spn.Product { in_features = 4, cardinality = 4 },
    spn.Sum { in_features = 1, in_channels = channels, out_channels = 1 })
end

local train, test = read('train'):view(-1, SIDE * SIDE), read('t10k')
local start, model = gann.clock(), spn.initialize(network(args.channels):to(nil, args.device), train)
spn.em(model, train, {
  epochs = args.epochs,
  batch_size = 1024,
  on_epoch = function(record)
    print(('epoch %d: mean log-likelihood %.1f, %.0f s')
      :format(record.epoch, record.log_likelihood, gann.clock() - start))
  end,
})

-- Each quarter of the test images loses another half.
local evidence = test:clone()
for i, images in ipairs(evidence:split(math.ceil(test:size(1) / #HALVES))) do
  images[{ {}, unpack(HALVES[i]) }] = 0 / 0
end
local seen, mean, variance = evidence:eq(evidence), spn.moments(model, evidence:view(-1, SIDE * SIDE))
local expected, doubt = mean:viewAs(test), variance:sqrt():viewAs(test)

local function report(name, completed)
  print(('%-26s %.3f'):format(name, math.sqrt(2 * (completed - test):pow(2):mean():item())))
end
print('\nRoot mean square error of the hidden pixels, which run from 0 to 1:')
report('The mean training image', gann.where(seen, test, train:mean(1):view(1, SIDE, SIDE)))
report('The posterior mean', expected)

local shown, picture = gann.linspace(1, test:size(1), SHOWN):long():to(nil, args.device), {}
for i, images in ipairs { test, gann.where(seen, test, 0.5), expected, doubt * 2 } do
  picture[i] = images:index(1, shown)
end
data.saveImageGrid(args.output, gann.cat(picture, 1), { columns = SHOWN, range = { 0, 1 } })
print(('\n%s shows the originals, the evidence, the posterior means and their deviations.'):format(args.output))
