// The CPU back end's memory.
#include <string.h>

#include "core/memory.h"
#include "cpu/cpu.h"

static gann_status allocate(void **data, int64_t bytes) {
  *data = gann_alloc(bytes, 1);
  return *data ? GANN_OK : GANN_NO_MEMORY;
}

static void release(void *data, int64_t bytes) {
  (void)bytes;
  gann_free(data);
}

static gann_status copy_bytes(void *to, const void *from, int64_t bytes) {
  memcpy(to, from, bytes);
  return GANN_OK;
}

static gann_status synchronize(void) { return GANN_OK; }

const gann_backend gann_cpu_backend = {
    .allocate = allocate,
    .release = release,
    .upload = copy_bytes,
    .download = copy_bytes,
    .synchronize = synchronize,
};
