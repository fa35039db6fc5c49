-- busted's command, for the interpreter that runs this file: its own launcher may pick another Lua.
table.insert(arg, 1, '--ignore-lua')
require 'busted.runner' { standalone = false }
