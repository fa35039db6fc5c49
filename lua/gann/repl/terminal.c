// The Lua module gann.repl.terminal: line editing with libedit, and Ctrl-C.
#include <histedit.h>
#include <lauxlib.h>
#include <locale.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

enum { HISTORY_LINES = 2000 };

// A process has one terminal, and neither signal handlers nor libedit's callbacks take a context.
static lua_State *lua;
static volatile sig_atomic_t presses; // of Ctrl-C, since the last prompt
static int may_stop = LUA_NOREF, completer = LUA_NOREF;
static EditLine *editor;
static History *lines;
static const char *prompt;

// terminal.forget(): ends an interruption.
static int forget_interrupt(lua_State *state) {
  lua_sethook(state, NULL, 0, 0);
  presses = 0;
  return 0;
}

// terminal.poll(): raises "interrupted" if Ctrl-C has been pressed. The press stays in force, so
// code that catches the error is stopped again; further presses are spent.
static int poll_interrupt(lua_State *state) {
  if (presses == 0) return 0;
  presses = 1;
  lua_pushliteral(state, "interrupted");
  return lua_error(state);
}

static void on_instruction(lua_State *state, lua_Debug *frame) {
  lua_getinfo(state, "S", frame);
  if (frame->linedefined < 0) return; // a built-in such as table.remove: its caller decides
  lua_rawgeti(state, LUA_REGISTRYINDEX, may_stop);
  lua_pushstring(state, frame->source);
  lua_pushinteger(state, presses);
  lua_call(state, 2, 1);
  bool stop = lua_toboolean(state, -1);
  lua_pop(state, 1);
  if (stop) poll_interrupt(state);
}

static void on_interrupt(int number) {
  (void)number;
  presses++;
  lua_sethook(lua, on_instruction, LUA_MASKCOUNT, 1); // the one call that Lua allows in a handler
}

// terminal.catchInterrupts(mayStop): after Ctrl-C, raises at every interpreted instruction for
// which mayStop(source, presses) is true.
static int catch_interrupts(lua_State *state) {
  luaL_checktype(state, 1, LUA_TFUNCTION);
  may_stop = luaL_ref(state, LUA_REGISTRYINDEX);
  sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt}, NULL); // reads return EINTR
  return 0;
}

static const char *current_prompt(EditLine *unused) {
  (void)unused;
  return prompt;
}

static unsigned char on_tab(EditLine *self, int key) {
  (void)key;
  const LineInfo *line = el_line(self);
  lua_rawgeti(lua, LUA_REGISTRYINDEX, completer);
  lua_pushlstring(lua, line->buffer, line->cursor - line->buffer);
  if (lua_pcall(lua, 1, 2, 0) != 0) {
    lua_pop(lua, 1);
    return CC_ERROR;
  }
  el_insertstr(self, lua_tostring(lua, -2));
  const char *listing = lua_tostring(lua, -1);
  if (listing) printf("\n%s\n", listing);
  lua_pop(lua, 2);
  return listing ? CC_REDISPLAY : CC_REFRESH;
}

// The file's lines, or none if it cannot be read.
static History *load_history(const char *path) {
  HistEvent event;
  History *loaded = history_init();
  history(loaded, &event, H_SETSIZE, HISTORY_LINES);
  history(loaded, &event, H_SETUNIQUE, 1);
  history(loaded, &event, H_LOAD, path);
  return loaded;
}

// terminal.open(historyPath, complete): on Tab, complete(text before the cursor) returns the text
// to insert and, optionally, a listing to show.
static int open_editor(lua_State *state) {
  lines = load_history(luaL_checkstring(state, 1));
  luaL_checktype(state, 2, LUA_TFUNCTION);
  completer = luaL_ref(state, LUA_REGISTRYINDEX);
  setlocale(LC_CTYPE, "");
  editor = el_init("gann", stdin, stdout, stderr);
  if (!editor) return luaL_error(state, "cannot start the line editor");
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_SIGNAL, 1);
  el_set(editor, EL_PROMPT, current_prompt);
  el_set(editor, EL_HIST, history, lines);
  el_set(editor, EL_ADDFN, "gann-complete", "Complete a name", on_tab);
  el_set(editor, EL_BIND, "^I", "gann-complete", NULL);
  el_set(editor, EL_BIND, "^R", "em-inc-search-prev", NULL);
  el_set(editor, EL_BIND, "^W", "ed-delete-prev-word", NULL);
  el_set(editor, EL_BIND, "\\e[3~", "ed-delete-next-char", NULL);
  el_source(editor, NULL);
  return 0;
}

// terminal.read(prompt): the line typed; nil at the end of input, and false after Ctrl-C.
static int read_line(lua_State *state) {
  prompt = luaL_checkstring(state, 1);
  forget_interrupt(state);
  int length;
  const char *line = el_gets(editor, &length);
  if (line)
    lua_pushlstring(state, line, length - (length > 0 && line[length - 1] == '\n'));
  else if (presses > 0)
    lua_pushboolean(state, false);
  else
    lua_pushnil(state);
  forget_interrupt(state);
  return 1;
}

// terminal.remember(historyPath, line). The file is read afresh, to keep other sessions' lines.
static int remember(lua_State *state) {
  const char *path = luaL_checkstring(state, 1), *line = luaL_checkstring(state, 2);
  HistEvent event;
  history(lines, &event, H_ENTER, line);
  History *saved = load_history(path);
  history(saved, &event, H_ENTER, line);
  history(saved, &event, H_SAVE, path);
  history_end(saved);
  return 0;
}

// terminal.isPresent(): whether standard input is a terminal.
static int is_present(lua_State *state) {
  lua_pushboolean(state, isatty(STDIN_FILENO));
  return 1;
}

int luaopen_gann_repl_terminal(lua_State *state) {
  static const luaL_Reg FUNCTIONS[] = {
      {"catchInterrupts", catch_interrupts},
      {"forget", forget_interrupt},
      {"isPresent", is_present},
      {"open", open_editor},
      {"poll", poll_interrupt},
      {"read", read_line},
      {"remember", remember},
      {NULL, NULL},
  };
  lua = state;
  lua_newtable(state);
  luaL_register(state, NULL, FUNCTIONS);
  return 1;
}
