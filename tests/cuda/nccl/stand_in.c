// NCCL for the simulated GPU, by way of the host. As on a real stream, a result is there only after
// a wait.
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

static struct {
  void *host, *device;
  int64_t bytes;
} queued;

static ncclResult_t result_of(bool succeeded) { return succeeded ? ncclSuccess : ncclInvalidUsage; }

const char *cudaGetErrorString(cudaError_t error) { return "a simulated fault"; }
const char *ncclGetErrorString(ncclResult_t result) { return "invalid usage"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  *id = THE_ID;
  return result_of(gann_rank() == 0);
}

ncclResult_t ncclCommInitRank(ncclComm_t *communicator, int size, ncclUniqueId id, int rank) {
  *communicator = the_world;
  return result_of(size == gann_rank_count() && rank == gann_rank() &&
                   memcmp(&id, &THE_ID, sizeof id) == 0);
}

static bool enqueue(const void *from, void *to, size_t count, ncclDataType_t type) {
  queued.bytes = (int64_t)(count * gann_dtype_size(DTYPES[type]));
  queued.host = malloc(queued.bytes);
  queued.device = to;
  return gann_backend_of(GANN_CUDA)->download(queued.host, from, queued.bytes) == GANN_OK;
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream) {
  return result_of(enqueue(from, to, count, type) &&
                   communicator->host.sum(queued.host, (int64_t)count, DTYPES[type]) == GANN_OK);
}

ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t communicator, cudaStream_t stream) {
  return result_of(enqueue(from, to, count, type) &&
                   communicator->host.broadcast(queued.host, queued.bytes, root) == GANN_OK);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  gann_status status = gann_backend_of(GANN_CUDA)->upload(queued.device, queued.host, queued.bytes);
  free(queued.host);
  return (cudaError_t)status;
}
