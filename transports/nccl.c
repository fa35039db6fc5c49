// libgann_nccl.so: NCCL carries GPU memory between ranks, each of which has a GPU of its own.
#include <nccl.h>

#include "distributed/transport.h"

static ncclComm_t communicator;

static gann_status check(ncclResult_t result) {
  if (result == ncclSuccess) return GANN_OK;
  return GANN_FAIL(GANN_SYSTEM_ERROR, "NCCL failed: %s; each rank needs a GPU of its own",
                   ncclGetErrorString(result));
}

// NCCL works on a stream beside the back end's, so each waits for the other.
static gann_status await(ncclResult_t queued) {
  GANN_TRY(check(queued));
  cudaError_t error = cudaStreamSynchronize(cudaStreamPerThread);
  if (error == cudaSuccess) return GANN_OK;
  return GANN_FAIL(GANN_SYSTEM_ERROR, "CUDA failed while NCCL ran: %s", cudaGetErrorString(error));
}

static gann_status sum(void *data, int64_t count, gann_dtype dtype) {
  static const ncclDataType_t TYPES[] = {ncclFloat32, ncclFloat64, ncclInt64, ncclUint8};
  GANN_TRY(gann_synchronize(GANN_CUDA));
  return await(
      ncclAllReduce(data, data, count, TYPES[dtype], ncclSum, communicator, cudaStreamPerThread));
}

static gann_status broadcast(void *data, int64_t bytes, int from_rank) {
  GANN_TRY(gann_synchronize(GANN_CUDA));
  return await(
      ncclBroadcast(data, data, bytes, ncclUint8, from_rank, communicator, cudaStreamPerThread));
}

gann_nccl_open_fn gann_nccl_open;

// The back end has chosen this thread's GPU already.
gann_status gann_nccl_open(gann_transport *transport, const gann_world *world) {
  ncclUniqueId id = {0};
  if (world->rank == 0) GANN_TRY(check(ncclGetUniqueId(&id)));
  GANN_TRY(world->host.broadcast(&id, sizeof id, 0));
  GANN_TRY(check(ncclCommInitRank(&communicator, world->size, id, world->rank)));
  *transport = (gann_transport){sum, broadcast};
  return GANN_OK;
}
