// Optional parts of gann: libraries beside this one, loaded on first use.
#pragma once

#include "core/error.h"

typedef struct gann_plugin {
  const char *title;    // for messages: "CUDA back end"
  const char *file;     // its name beside libgann.so
  const char *variable; // of the environment, which may give another path
  const char *symbol;   // the entry point
  const char *remedy;   // what to do when the file is absent
} gann_plugin;

gann_status gann_load_plugin(void **entry, const gann_plugin *plugin);
