-- Commands and scratch folders, for specs that run programs.
local lfs = require 'lfs'

local shell = { ROOT = lfs.currentdir() }

--- One word for the shell.
function shell.quote(text) return "'" .. text:gsub("'", [['\'']]) .. "'" end

shell.GANN = shell.quote(shell.ROOT .. '/bin/gann')

function shell.read(path)
  local file = assert(io.open(path, 'rb'))
  local text = file:read('*a')
  file:close()
  return text
end

local Folder = {}
Folder.__index = Folder

--- A new empty folder, for the caller to remove.
function shell.folder()
  local path = os.tmpname()
  assert(os.remove(path) and lfs.mkdir(path))
  return setmetatable({ path = path }, Folder)
end

function Folder:remove() os.execute('rm -rf ' .. shell.quote(self.path)) end

function Folder:read(name) return shell.read(self.path .. '/' .. name) end

function Folder:write(name, text)
  local file = assert(io.open(self.path .. '/' .. name, 'wb'))
  file:write(text)
  file:close()
end

--- Runs a command in the folder. Returns its output, its error output and its exit status.
function Folder:run(command, input)
  self:write('.in', input or '')
  os.execute(('cd %s && { (%s) <.in >.out 2>.err; echo $? >.status; }'):format(shell.quote(self.path), command))
  return self:read('.out'), self:read('.err'), tonumber(self:read('.status'))
end

--- The output of a command that must succeed.
function Folder:output(command, input)
  local output, complaints, status = self:run(command, input)
  if status ~= 0 then error(('%s ended with %d: %s'):format(command, status, complaints), 2) end
  return output
end

return shell
