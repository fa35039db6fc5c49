#include "core/plugin.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static gann_status load(void **entry, const gann_plugin *plugin, const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_NODELETE);
  *entry = library ? dlsym(library, plugin->symbol) : NULL;
  if (*entry) return GANN_OK;
  return GANN_FAIL(GANN_UNSUPPORTED, "cannot load the %s: %s", plugin->title, dlerror());
}

gann_status gann_load_plugin(void **entry, const gann_plugin *plugin) {
  const char *chosen = secure_getenv(plugin->variable);
  if (chosen && *chosen) return load(entry, plugin, chosen);
  Dl_info self;
  dladdr(load, &self);
  const char *slash = strrchr(self.dli_fname, '/');
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%.*s%s", slash ? (int)(slash + 1 - self.dli_fname) : 0,
           self.dli_fname, plugin->file);
  if (access(path, F_OK) == 0) return load(entry, plugin, path);
  return GANN_FAIL(GANN_UNSUPPORTED, "this build of gann has no %s (%s): %s", plugin->title, path,
                   plugin->remedy);
}
