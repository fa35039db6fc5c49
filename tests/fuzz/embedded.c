// libFuzzer's target for the readers in Lua. GANN_FUZZ_TARGET names one in targets.lua, which must
// return for every input. The fuzzer is guided by the lines of Lua that run, as well as by the C.
#include <luajit-2.1/lauxlib.h>
#include <luajit-2.1/luajit.h>
#include <luajit-2.1/lualib.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static lua_State *lua;

__attribute__((section("__libfuzzer_extra_counters"))) static uint8_t line_counters[1 << 16];

static void count_line(lua_State *state, lua_Debug *frame) {
  lua_getinfo(state, "S", frame);
  size_t place = (size_t)frame->linedefined * 31 + frame->lastlinedefined;
  line_counters[(place * 509 + frame->currentline) % sizeof line_counters]++;
}

static void stop_on_error(int status) {
  if (status == 0) return;
  fprintf(stderr, "%s\n", lua_tostring(lua, -1));
  abort();
}

// Leaves the target on the stack.
static void start_lua(void) {
  lua = luaL_newstate();
  luaL_openlibs(lua);
  luaJIT_setmode(lua, 0, LUAJIT_MODE_ENGINE | LUAJIT_MODE_OFF); // compiled code calls no hooks
  stop_on_error(
      luaL_dostring(lua, "return require('tests.fuzz.targets')[os.getenv('GANN_FUZZ_TARGET')]"));
  lua_sethook(lua, count_line, LUA_MASKLINE, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  if (!lua) start_lua();
  lua_pushvalue(lua, -1);
  lua_pushlstring(lua, (const char *)bytes, size);
  stop_on_error(lua_pcall(lua, 1, 0, 0));
  return 0;
}
