// Finds each device's back end. CUDA's is a library beside this one, loaded on first use.
#include "core/backend.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gann/cuda.h"

static const gann_backend *backends[GANN_DEVICE_COUNT] = {[GANN_CPU] = &gann_cpu_backend};
static gann_precision product_precision;

const gann_backend *gann_backend_of(gann_device device) { return backends[device]; }

static gann_status load_cuda(const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_NODELETE);
  gann_status (*open)(const gann_backend **) = library ? dlsym(library, "gann_cuda_open") : NULL;
  if (!open) return GANN_FAIL(GANN_UNSUPPORTED, "cannot load the CUDA back end: %s", dlerror());
  return open(&backends[GANN_CUDA]);
}

static gann_status open_cuda(void) {
  const char *chosen = secure_getenv("GANN_CUDA_LIBRARY");
  if (chosen && *chosen) return load_cuda(chosen);
  Dl_info self;
  dladdr(backends, &self);
  const char *slash = strrchr(self.dli_fname, '/');
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%.*slibgann_cuda.so", slash ? (int)(slash + 1 - self.dli_fname) : 0,
           self.dli_fname);
  if (access(path, F_OK) == 0) return load_cuda(path);
  return GANN_FAIL(GANN_UNSUPPORTED,
                   "this build of gann has no CUDA back end (%s): build gann on a machine with an "
                   "NVIDIA GPU and driver, the CUDA toolkit and cuDNN",
                   path);
}

gann_status gann_open_device(gann_device device) {
  static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
  GANN_CHECK(device < GANN_DEVICE_COUNT, "there is no device %u", device);
  if (device == GANN_CPU) return GANN_OK;
  pthread_mutex_lock(&opening);
  gann_status status = backends[device] ? GANN_OK : open_cuda();
  pthread_mutex_unlock(&opening);
  return status;
}

gann_status gann_synchronize(gann_device device) {
  GANN_TRY(gann_open_device(device));
  return backends[device]->synchronize();
}

gann_status gann_set_product_precision(gann_precision precision) {
  GANN_CHECK(precision <= GANN_PRECISION_BF16, "there is no precision %u", precision);
  product_precision = precision;
  return GANN_OK;
}

gann_precision gann_product_precision(void) { return product_precision; }
