-- A program on a pseudo-terminal, to type at.
local ffi = require 'ffi'
local gann = require 'gann'
local shell = require 'tests.shell'

ffi.cdef [[
struct test_pollfd { int fd; short events, revents; };
int test_openpt(int flags) asm("posix_openpt");
int test_unlockpt(int fd) asm("unlockpt");
const char *test_ptsname(int fd) asm("ptsname");
int test_poll(struct test_pollfd *fds, unsigned long count, int milliseconds) asm("poll");
ssize_t test_read(int fd, void *bytes, size_t size) asm("read");
ssize_t test_write(int fd, const void *bytes, size_t size) asm("write");
int test_tcgetattr(int fd, void *settings) asm("tcgetattr");
int test_close(int fd) asm("close");
]]

local C = ffi.C
local O_RDWR, O_NOCTTY, O_CLOEXEC, POLLIN = 0x2, 0x100, 0x80000, 0x1
local LOCAL_FLAGS, ICANON = 3, 0x2 -- in struct termios
local PATIENCE = 120 -- seconds

local Terminal = {}
Terminal.__index = Terminal

--- Starts a command in a folder, which is also its home.
function Terminal.start(folder, command)
  local fd = C.test_openpt(O_RDWR + O_NOCTTY + O_CLOEXEC)
  assert(fd >= 0 and C.test_unlockpt(fd) == 0, 'cannot open a pseudo-terminal')
  local line = 'cd %s && HOME=$PWD TERM=xterm LC_ALL=C.UTF-8 setsid --ctty --wait %s <>%s >&0 2>&0; echo $?'
  local process = io.popen(line:format(shell.quote(folder.path), command, ffi.string(C.test_ptsname(fd))))
  return setmetatable({ fd = fd, process = process, unread = '' }, Terminal)
end

local function press(self, keys) assert(C.test_write(self.fd, keys, #keys) == #keys) end

-- Takes in what arrives within a tenth of a second. Returns false once the program has ended.
function Terminal:receive()
  if C.test_poll(ffi.new('struct test_pollfd', self.fd, POLLIN), 1, 100) <= 0 then return true end
  local bytes = ffi.new('char[4096]')
  local count = C.test_read(self.fd, bytes, 4096)
  if count > 0 then self.unread = self.unread .. ffi.string(bytes, count):gsub('\r', '') end
  return count > 0
end

--- Types once the line editor has taken the terminal over; before, keys would be echoed twice.
function Terminal:type(keys)
  local settings, deadline = ffi.new('uint32_t[32]'), gann.clock() + PATIENCE
  while C.test_tcgetattr(self.fd, settings) == 0 and bit.band(settings[LOCAL_FLAGS], ICANON) ~= 0 do
    assert(gann.clock() < deadline, 'the program is not at a prompt')
    C.test_poll(nil, 0, 1)
  end
  press(self, keys)
end

--- Waits for some text, and returns what was shown before it.
function Terminal:expect(text)
  local deadline = gann.clock() + PATIENCE
  while true do
    local first, last = self.unread:find(text, 1, true)
    if first then
      local before = self.unread:sub(1, first - 1)
      self.unread = self.unread:sub(last + 1)
      return before
    end
    if not self:receive() or gann.clock() > deadline then
      error(('expected %q, but the terminal shows %q'):format(text, self.unread), 2)
    end
  end
end

--- Presses Ctrl-C, once the program has had a moment to go on.
function Terminal:interrupt()
  C.test_poll(nil, 0, 150)
  press(self, '\3')
end

--- Hangs up, and returns the program's exit status.
function Terminal:close()
  if self.process then
    C.test_close(self.fd)
    self.status = tonumber(self.process:read('*a'))
    self.process:close()
    self.process = nil
  end
  return self.status
end

return Terminal
