// NCCL for the simulated GPU, by way of the host. GANN_NCCL_FAILURE makes it fail to start, with
// that ncclResult_t.
#include <stdlib.h>
#include <string.h>

#include "core/backend.h"
#include "gann/distributed.h"
#include "nccl.h"

// The transport itself, behind an entry point that first notes the world for the stand-ins.
#define gann_nccl_open open_transport
#include "../../../transports/nccl.c"
#undef gann_nccl_open

static const gann_world *the_world;

gann_status gann_nccl_open(gann_transport *transport, const gann_world *world) {
  the_world = world;
  return open_transport(transport, world);
}

static const gann_dtype DTYPES[] = {GANN_UINT8, GANN_INT64, GANN_FLOAT32, GANN_FLOAT64};
static const ncclUniqueId THE_ID = {"made by one rank"};

static ncclResult_t result_of(bool succeeded) { return succeeded ? ncclSuccess : ncclInvalidUsage; }

const char *ncclGetErrorString(ncclResult_t result) { return "a simulated fault"; }
const char *ncclGetLastError(ncclComm_t communicator) { return "its details"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  *id = THE_ID;
  return result_of(gann_rank() == 0);
}

ncclResult_t ncclCommInitRank(ncclComm_t *communicator, int size, ncclUniqueId id, int rank) {
  const char *failure = getenv("GANN_NCCL_FAILURE");
  if (failure) return (ncclResult_t)atoi(failure);
  *communicator = the_world;
  return result_of(size == gann_rank_count() && rank == gann_rank() &&
                   memcmp(&id, &THE_ID, sizeof id) == 0);
}

// A sum if `root` is negative, and otherwise a broadcast.
static ncclResult_t carry(const void *from, void *to, int64_t count, gann_dtype dtype, int root,
                          cudaStream_t queue) {
  const gann_backend *gpu = gann_backend_of(GANN_CUDA);
  int64_t bytes = count * (int64_t)gann_dtype_size(dtype);
  void *host = malloc(bytes);
  bool succeeded = queue == GANN_FIND_KERNEL(GANN_CUDA, gann_stream_kernel)() &&
                   gpu->download(host, from, bytes) == GANN_OK &&
                   (root < 0 ? the_world->host.sum(host, count, dtype)
                             : the_world->host.broadcast(host, bytes, root)) == GANN_OK &&
                   gpu->upload(to, host, bytes) == GANN_OK;
  free(host);
  return result_of(succeeded);
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream) {
  return carry(from, to, (int64_t)count, DTYPES[type], -1, stream);
}

ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t communicator, cudaStream_t stream) {
  return carry(from, to, (int64_t)count, DTYPES[type], root, stream);
}
