-- Learns to write like a text, a character at a time, with a real LSTM and a quaternion one of equal real width.
local argparse = require 'argparse'
local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local upstride = require 'gann.upstride'

local function number(what, isValid)
  return function(text)
    local value = tonumber(text)
    if value and isValid(value) then return value end
    return nil, ("'%s' is not %s"):format(text, what)
  end
end

local function multipleOf(unit)
  return number(unit == 1 and 'a whole number above 0' or 'a positive multiple of ' .. unit,
    function(value) return value > 0 and value % unit == 0 end)
end

local parser = argparse('characters', 'Trains a real and a quaternion character model, and prints a sample of each.')
parser:argument('text', 'A text file in UTF-8. A few hundred kB or more work best.')
parser:option('--width', 'Real values in the state.', '256'):convert(multipleOf(4))
parser:option('--steps', 'Training steps for each model, at most.', '1500'):convert(multipleOf(1))
parser:option('--sample', 'Characters to write.', '400'):convert(multipleOf(1))
parser:option('--prompt', 'What the samples start with; by default, the start of the text.')
parser:option('--temperature', 'Lower values write more cautiously.', '0.7')
  :convert(number('a number above 0', function(value) return value > 0 end))
parser:option('--seed', 'For the batches, the initial weights and the samples.', '1'):convert(multipleOf(1))
parser:option('--device', 'Where to compute.', 'cpu'):choices { 'cpu', 'cuda' }
local args = parser:parse()

local BATCH, WINDOW, EMBEDDING = 32, 64, 64
local MOST_PASSES = 20 -- after which a short text is only learned by heart
local CHARACTER = '.[\128-\191]*' -- in UTF-8

local function readText(path)
  local file, problem = io.open(path, 'rb')
  if not file then parser:error(problem) end
  local text, reason = file:read('*a')
  file:close()
  if not text then parser:error(('%s: %s'):format(path, reason)) end
  if text:find('%z') then parser:error(path .. ' is not text in UTF-8; if it is in UTF-16, convert it') end
  return (text:gsub('^\239\187\191', ''):gsub('\r\n?', '\n'))
end

local alphabet, codes, text = {}, {}, {}
for character in readText(args.text):gmatch(CHARACTER) do
  if not codes[character] then
    alphabet[#alphabet + 1] = character
    codes[character] = #alphabet
  end
  text[#text + 1] = codes[character]
end
local heldOut = math.min(math.floor(#text / 10), 1000 * WINDOW)
if heldOut <= WINDOW then
  parser:error(('%s has %d characters, but needs %d'):format(args.text, #text, 10 * (WINDOW + 1)))
end

local prompt = {}
for character in (args.prompt or ''):gmatch(CHARACTER) do
  prompt[#prompt + 1] = codes[character] or parser:error(("the text has no '%s'"):format(character))
end
if #prompt == 0 then prompt = { unpack(text, 1, 20) } end

-- Each row is a window of characters and the one after it. The end of the text is held out.
text = gann.LongTensor(text)
local training = text:narrow(1, 1, text:size(1) - heldOut):unfold(1, WINDOW + 1, 1)
local validation = text:narrow(1, text:size(1) - heldOut + 1, heldOut):unfold(1, WINDOW + 1, WINDOW)
local steps = math.min(args.steps, math.ceil(MOST_PASSES * training:size(1) / (BATCH * WINDOW)))

local function inputsAndTargets(windows) return windows:narrow(2, 1, WINDOW), windows:narrow(2, 2, WINDOW) end

local function batches()
  return function() return inputsAndTargets(training:index(1, gann.LongTensor(BATCH):random(training:size(1)))) end
end

-- From (batch, time) characters to (batch, alphabet, time) scores for the next ones. Also returns the LSTM.
local function network(algebra)
  local layers, blades = upstride.layers(algebra, { data_format = 'channels_last' }), algebra.size
  local lstm = layers.LSTM(args.width / blades, { return_sequences = true })
  return nn.Sequential(nn.LookupTable(#alphabet, EMBEDDING),
    nn.Reshape(-1, blades, EMBEDDING / blades, true), nn.Transpose { 2, 3 }, layers.TF2Upstride('stack'),
    lstm, layers.Upstride2TF('concat'), nn.Linear(args.width, #alphabet), nn.Transpose { 2, 3 }), lstm
end

-- The LSTM carries its state from call to call, so each call after the prompt reads one character.
local function write(model, lstm)
  lstm.stateful = true
  local written, latest = { unpack(prompt) }, prompt
  for _ = 1, args.sample do
    local scores = model(gann.LongTensor { latest }:to(nil, args.device)):select(3, #latest)
    latest = { gann.multinomial(gann.softmax(scores / args.temperature, 2)):item() }
    written[#written + 1] = latest[1]
  end
  for i, code in ipairs(written) do written[i] = alphabet[code] end
  return table.concat(written)
end

for _, entry in ipairs { { 'real', upstride.type0.algebra }, { 'quaternion', upstride.type2.algebra } } do
  gann.manualSeed(args.seed)
  local model, lstm = network(entry[2])
  model:to(nil, args.device)
  local last = gann.fit(model, batches, nil, {
    criterion = nn.CrossEntropyCriterion(),
    optimizer = optim.Adam(model, { lr = 1e-2, clip_norm = 1 }),
    schedule = optim.oneCycle(),
    steps_per_epoch = steps,
    validation = { inputsAndTargets(validation) },
  })[1]
  print(('%s: %d parameters, %.2f bits a character on held-out text, after %d steps in %.0f s'):format(entry[1],
    model:parameterCount(), last.val_loss / math.log(2), steps, last.seconds))
  print(gann.noGrad(write, model:evaluate(), lstm) .. '\n')
end
