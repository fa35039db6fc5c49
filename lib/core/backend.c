// Finds each device's back end. CUDA's is a library beside this one, loaded on first use.
#include "core/backend.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const gann_backend *backends[GANN_DEVICE_COUNT] = {[GANN_CPU] = &gann_cpu_backend};

const gann_backend *gann_backend_of(gann_device device) { return backends[device]; }

static gann_status open_cuda(void) {
  Dl_info self;
  dladdr(backends, &self);
  const char *slash = strrchr(self.dli_fname, '/');
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%.*slibgann_cuda.so", slash ? (int)(slash + 1 - self.dli_fname) : 0,
           self.dli_fname);
  if (access(path, F_OK) != 0)
    return GANN_FAIL(GANN_UNSUPPORTED, "this build of gann has no CUDA back end (%s)", path);
  void *library = dlopen(path, RTLD_NOW | RTLD_NODELETE);
  gann_status (*open)(const gann_backend **) = library ? dlsym(library, "gann_cuda_open") : NULL;
  if (!open) return GANN_FAIL(GANN_UNSUPPORTED, "cannot load the CUDA back end: %s", dlerror());
  return open(&backends[GANN_CUDA]);
}

gann_status gann_open_device(gann_device device) {
  GANN_CHECK(device < GANN_DEVICE_COUNT, "there is no device %u", device);
  return backends[device] ? GANN_OK : open_cuda();
}

gann_status gann_synchronize(gann_device device) {
  GANN_TRY(gann_open_device(device));
  return backends[device]->synchronize();
}
