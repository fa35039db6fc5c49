-- Learns the distribution of Fashion-MNIST's 256 grey levels with a hidden Chow-Liu tree, and reports how many bits a
-- pixel of the test images would take to compress.
local data = require 'gann.data'
local gann = require 'gann'
local spn = require 'gann.spn'
local fashion = dofile((arg[0]:match('^(.*/)') or '') .. 'fashion.lua')

local parser = fashion.parser('spn_fashion', 'Estimates the density of images with a circuit.', 16)
parser:option('--hidden', 'States for each pixel.', '48'):convert(tonumber)
parser:flag('--quad', 'Use a quad tree in place of the learned one.')
parser:option('--output', 'A picture of new images to write.')
local args = parser:parse()
gann.manualSeed(args.seed)

local SIDE, ROWS_FOR_THE_TREE = 28, 10000
local function read(part) return fashion.images(args.data, part):view(-1, SIDE * SIDE):to(nil, args.device) end
local function bits(logLikelihood) return -logLikelihood / SIDE ^ 2 / math.log(2) end

-- Neighbouring levels share a bin, which leaves less to learn. Dark ones and white are common, and get their own.
local edges = { 0 }
while edges[#edges] < 255 do
  local last = edges[#edges]
  edges[#edges + 1] = math.min(last + math.min(math.max(math.floor(last / 8), 1), 4), 255)
end
edges[#edges + 1] = 256
local leaf = { 'Histogram', edges = edges, whole = true }

local train, start = read('train'), gann.clock()
local sample = train:narrow(1, 1, math.min(train:size(1), ROWS_FOR_THE_TREE))
local quad = args.quad and spn.QuadTree { height = SIDE, width = SIDE, channels = args.hidden, leaf = leaf }
local model = quad and spn.initialize(quad:to(nil, args.device), sample)
  or spn.hclt(sample, { hidden = args.hidden, leaf = leaf })
spn.em(model, train, {
  epochs = args.epochs,
  batch_size = 512,
  step = { 0.6, 0.01 },
  smoothing = 0.02,
  on_epoch = function(record)
    print(('epoch %d: %.3f bits a pixel, %.0f s'):format(record.epoch, bits(record.log_likelihood),
      gann.clock() - start))
  end,
})
local score = gann.noGrad(spn.logLikelihood, model, read('t10k')):double():mean():item()
print(('test: %.3f bits a pixel, with %.1f million parameters'):format(bits(score), model:parameterCount() / 1e6))
if args.output then
  data.saveImageGrid(args.output, spn.sample(model, 64):view(-1, SIDE, SIDE), { range = { 0, 255 } })
end
