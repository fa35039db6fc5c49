describe("the Lua package's layout", function()
  -- The packages that each one's source requires, such as {upstride = {nn = 'gann.upstride.norms', ...}}.
  local requires = {}
  setup(function()
    local listing = assert(io.popen('find lua/gann -name "*.lua"'))
    for path in listing:lines() do
      local file, package = assert(io.open(path)), path:match('^lua/gann/(%w+)')
      requires[package] = requires[package] or {}
      for other in file:read('*a'):gmatch("require%s*%(?%s*['\"]gann%.(%w+)") do requires[package][other] = path end
      file:close()
    end
    listing:close()
  end)

  -- The file through which `package` comes to depend on `target`, if it does.
  local function route(package, target, seen)
    if seen[package] then return nil end
    seen[package] = true
    for other, path in pairs(requires[package] or {}) do
      local found = other == target and path or route(other, target, seen)
      if found then return found end
    end
  end

  it('builds upstride on nn, and nn on algebra', function()
    assert.is_string(route('upstride', 'nn', {}))
    assert.is_string(route('nn', 'algebra', {}))
    assert.is_nil(route('algebra', 'nn', {}))
  end)

  -- Any other call that bypassed the binding would be missing from a captured program.
  it('calls C directly only for what computes on no tensor', function()
    local allowed = [[alias archive_release bytes_in_use clock cut_at_mark data device_of dtype_of end_section getrusage
      has_history is_live is_parameter is_same_view json_parse json_release json_tokens last_error ndim numel
      open_device pass_release random_state release requires_grad set_random_state set_recording size storage_id stride
      t7_release tensor_sizeof]]
    local listing = assert(io.popen([[grep -rnoP 'C\.gann_\K\w+' lua/gann]]))
    for place, name in listing:read('*a'):gmatch('([^\n]*):([%w_]+)\n') do
      assert(allowed:find('%f[%w_]' .. name .. '%f[^%w_]'), place .. ' should call core.' .. name)
    end
    listing:close()
  end)

  it('keeps the families out of nn, io, optim and train', function()
    for _, base in ipairs { 'nn', 'io', 'optim', 'train' } do
      for _, family in ipairs { 'upstride', 'spn', 'tree' } do assert.is_nil(route(base, family, {})) end
    end
  end)
end)

describe('the C library', function()
  local function listed(command)
    local pipe = assert(io.popen(command .. ' | sort -u'))
    local text = pipe:read('*a')
    pipe:close()
    return text
  end

  it('exports the functions of its public headers, and nothing else', function()
    local library = require('tests.shell').quote(package.searchpath('libgann', package.cpath))
    local declared = listed([[sed 's|//.*||' lib/include/gann/*.h | grep -oP 'gann_\w+(?=\()']])
    assert.truthy(declared:find('gann_cumsum'))
    assert.equal(declared, listed('nm -D --defined-only --format=just-symbols ' .. library))
  end)
end)
