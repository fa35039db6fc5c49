// libgann_nccl.so: NCCL carries GPU memory between ranks, each of which has a GPU of its own.
#include <nccl.h>
#include <stdlib.h>

#include "core/backend.h"
#include "distributed/transport.h"

static ncclComm_t communicator;
static cudaStream_t stream; // the back end's, so the host waits for neither

static gann_status check(ncclResult_t result, const char *advice) {
  if (result == ncclSuccess) return GANN_OK;
  return GANN_FAIL(GANN_SYSTEM_ERROR, "NCCL failed: %s (%s)%s", ncclGetErrorString(result),
                   ncclGetLastError(NULL), advice);
}

static gann_status sum(void *data, int64_t count, gann_dtype dtype) {
  static const ncclDataType_t TYPES[] = {ncclFloat32, ncclFloat64, ncclInt64, ncclUint8};
  return check(ncclAllReduce(data, data, count, TYPES[dtype], ncclSum, communicator, stream), "");
}

static gann_status broadcast(void *data, int64_t bytes, int from_rank) {
  return check(ncclBroadcast(data, data, bytes, ncclUint8, from_rank, communicator, stream), "");
}

// The other ranks may still need this one's part of a queued transfer.
static void finish_transfers(int exit_status, void *unused) {
  (void)unused;
  if (exit_status == 0) gann_synchronize(GANN_CUDA);
}

gann_nccl_open_fn gann_nccl_open;

// The back end has chosen this thread's GPU already.
gann_status gann_nccl_open(gann_transport *transport, const gann_world *world) {
  ncclUniqueId id = {0};
  if (world->rank == 0) GANN_TRY(check(ncclGetUniqueId(&id), ""));
  GANN_TRY(world->host.broadcast(&id, sizeof id, 0));
  ncclResult_t result = ncclCommInitRank(&communicator, world->size, id, world->rank);
  GANN_TRY(check(result, result == ncclInvalidUsage ? "; each rank needs a GPU of its own" : ""));
  stream = GANN_FIND_KERNEL(GANN_CUDA, gann_stream_kernel)();
  on_exit(finish_transfers, NULL);
  *transport = (gann_transport){sum, broadcast};
  return GANN_OK;
}
