// The part of NCCL's interface, and of CUDA's, that transports/nccl.c uses.
#pragma once

#include <stddef.h>

typedef struct Stream *cudaStream_t;

typedef enum { ncclSuccess, ncclSystemError, ncclInvalidUsage } ncclResult_t;
typedef enum { ncclUint8, ncclInt64, ncclFloat32, ncclFloat64 } ncclDataType_t;
typedef enum { ncclSum } ncclRedOp_t;
typedef const struct gann_world *ncclComm_t;
typedef struct {
  char internal[128];
} ncclUniqueId;

const char *ncclGetErrorString(ncclResult_t result);
const char *ncclGetLastError(ncclComm_t communicator);
ncclResult_t ncclGetUniqueId(ncclUniqueId *id);
ncclResult_t ncclCommInitRank(ncclComm_t *communicator, int size, ncclUniqueId id, int rank);
ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream);
ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t communicator, cudaStream_t stream);
