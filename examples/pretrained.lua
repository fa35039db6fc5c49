-- BERT and ResNet in gann's layers, with the weights of their PyTorch twins. Each function takes a folder that holds
-- model.safetensors and config.json, as Hugging Face's hub gives them, and returns a model in evaluate mode.
local gann = require 'gann'
local json = require 'gann.io.json'
local nn = require 'gann.nn'

local pretrained = {}

local function read(folder)
  local file = assert(io.open(folder .. '/config.json'))
  local config = json.decode(file:read('*a'), 'config.json')
  file:close()
  return config, (gann.loadTensors(folder .. '/model.safetensors'))
end

-- A transformer's layer, with a norm after each residual sum.
local BertLayer = nn.class('BertLayer')

function BertLayer:init(config)
  local width, inner, eps = config.hidden_size, config.intermediate_size, config.layer_norm_eps
  self.attention = nn.MultiHeadAttention(width, config.num_attention_heads,
    { dropout = config.attention_probs_dropout_prob })
  self.feed = nn.Sequential(nn.Linear(width, inner), nn.GELU(), nn.Linear(inner, width))
  self.attention_norm, self.feed_norm = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
  self.dropout = nn.Dropout(config.hidden_dropout_prob)
end

function BertLayer:forward(input)
  local x = self.attention_norm(input[1] + self.dropout(self.attention(input)))
  return self.feed_norm(x + self.dropout(self.feed(x)))
end

-- From {tokens, lengths} to a vector for each token. Tokens are (batch, time) and count from 1, and each row is one
-- sentence. Without lengths, no row has padding.
local Bert = nn.class('Bert')

function Bert:init(config)
  local width = config.hidden_size
  self.word_embeddings = nn.LookupTable(config.vocab_size, width)
  self.position_embeddings = nn.LookupTable(config.max_position_embeddings, width)
  self.token_type_embeddings = nn.LookupTable(config.type_vocab_size, width)
  self.norm, self.dropout = nn.LayerNorm(width, config.layer_norm_eps), nn.Dropout(config.hidden_dropout_prob)
  self.layers = {}
  for i = 1, config.num_hidden_layers do self.layers[i] = BertLayer(config) end
end

function Bert:forward(input)
  local tokens, lengths = input[1], input[2]
  local places = self.position_embeddings.weight:narrow(1, 1, tokens:size(2)) + self.token_type_embeddings.weight[1]
  local x = self.dropout(self.norm(self.word_embeddings(tokens) + places))
  for _, layer in ipairs(self.layers) do x = layer { x, lengths = lengths } end
  return x
end

-- The encoder of a transformers BertModel, such as sentence-transformers/all-MiniLM-L6-v2.
function pretrained.bert(folder)
  local config, weights = read(folder)
  assert(config.model_type == 'bert' and config.hidden_act == 'gelu' and not config.is_decoder
    and (config.position_embedding_type or 'absolute') == 'absolute', folder .. ' holds no plain BERT encoder')
  weights['embeddings.position_ids'] = nil -- a constant, which only older files have
  local model = Bert(config):loadState(weights, {
    pytorch = true,
    rename = {
      embeddings = '', ['embeddings.LayerNorm'] = 'norm', ['encoder.layer'] = 'layers',
      { 'attention%.self', 'attention' }, { 'attention%.output%.dense', 'attention.projection' },
      { 'attention%.output%.LayerNorm', 'attention_norm' }, { 'intermediate%.dense', 'feed.1' },
      { 'output%.dense', 'feed.3' }, { 'output%.LayerNorm', 'feed_norm' },
    },
    skip = '^pooler%.',
  })
  return model:evaluate()
end

local function convolution(inputs, outputs, size, stride)
  local padding = (size - 1) / 2
  return nn.SpatialConvolution(inputs, outputs, size, size, stride, stride, padding, padding):noBias(),
    nn.SpatialBatchNormalization(outputs)
end

local function basicBlock(inputs, outputs)
  local stride = inputs == outputs and 1 or 2
  local branch = nn.Sequential(convolution(inputs, outputs, 3, stride)):add(nn.ReLU())
  for _, layer in ipairs { convolution(outputs, outputs, 3, 1) } do branch:add(layer) end
  local shortcut = stride == 1 and nn.Identity() or nn.Sequential(convolution(inputs, outputs, 1, stride))
  return nn.Sequential(nn.ConcatTable(shortcut, branch), nn.CAddTable(), nn.ReLU())
end

local RESNET_BLOCKS = { resnet18 = { 2, 2, 2, 2 }, resnet34 = { 3, 4, 6, 3 } } -- in each stage

-- timm's ResNet-18 or ResNet-34, such as timm/resnet18.a1_in1k: from normalised images to the classes' scores.
function pretrained.resnet(folder)
  local config, weights = read(folder)
  local blocks = assert(RESNET_BLOCKS[config.architecture], folder .. ' holds no ResNet-18 or ResNet-34')
  local model = nn.Sequential(convolution(3, 64, 7, 2)):add(nn.ReLU()):add(nn.SpatialMaxPooling(3, 3, 2, 2, 1, 1))
  local width = 64
  for i, count in ipairs(blocks) do
    local stage, outputs = nn.Sequential(), 32 * 2 ^ i
    for _ = 1, count do
      stage:add(basicBlock(width, outputs))
      width = outputs
    end
    model:add(stage)
  end
  model:add(nn.SpatialAdaptiveAveragePooling(1, 1)):add(nn.Flatten()):add(nn.Linear(width, config.num_classes))
  model:loadState(weights, {
    pytorch = true,
    rename = {
      conv1 = '1', bn1 = '2', layer1 = '5', layer2 = '6', layer3 = '7', layer4 = '8', fc = '11',
      { 'downsample', '1.1' }, { 'conv1', '1.2.1' }, { 'bn1', '1.2.2' }, { 'conv2', '1.2.4' }, { 'bn2', '1.2.5' },
    },
  })
  return model:evaluate()
end

return pretrained
