// Finds each device's back end. CUDA's is a library beside this one, loaded on first use.
#include "core/backend.h"

#include <pthread.h>
#include <string.h>

#include "core/plugin.h"
#include "gann/cuda.h"

static const gann_backend *backends[GANN_DEVICE_COUNT] = {[GANN_CPU] = &gann_cpu_backend};
static gann_kernel *kernels[GANN_DEVICE_COUNT];
static gann_precision cpu_precision, product_precision;

const gann_backend *gann_backend_of(gann_device device) { return backends[device]; }

void gann_add_kernel(gann_device device, gann_kernel *kernel) {
  kernel->next = kernels[device];
  kernels[device] = kernel;
}

const gann_kernel *gann_find_kernel(const gann_kernel **cache, gann_device device,
                                    const char *contract) {
  const gann_kernel *kernel = __atomic_load_n(&cache[device], __ATOMIC_RELAXED);
  if (kernel) return kernel;
  kernel = kernels[device];
  while (kernel && strcmp(kernel->contract, contract) != 0) kernel = kernel->next;
  __atomic_store_n(&cache[device], kernel, __ATOMIC_RELAXED);
  return kernel;
}

static gann_status open_cuda(void) {
  static const gann_plugin CUDA = {
      "CUDA back end", "libgann_cuda.so", "GANN_CUDA_LIBRARY", "gann_cuda_open",
      "build gann on a machine with an NVIDIA GPU and driver, the CUDA toolkit and cuDNN"};
  void *open = NULL;
  GANN_TRY(gann_load_plugin(&open, &CUDA));
  return ((gann_status(*)(const gann_backend **))open)(&backends[GANN_CUDA]);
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

gann_status gann_set_precision(gann_precision precision) {
  GANN_TRY(gann_set_product_precision(precision));
  cpu_precision = precision;
  return GANN_OK;
}

gann_precision gann_cpu_precision(void) { return cpu_precision; }
