// What carries bytes between ranks. The libraries in transports/ fill these tables.
#pragma once

#include "core/tensor.h"

// For the memory of one device. The calls work in place, and on a GPU they join its queue of work.
typedef struct gann_transport {
  gann_status (*sum)(void *data, int64_t count, gann_dtype dtype);
  gann_status (*broadcast)(void *data, int64_t bytes, int from_rank);
} gann_transport;

typedef struct gann_world {
  int size, rank, local_size, local_rank; // the local ones count the ranks of this machine
  int cores;                              // this rank's fair share of those that it may run on
  gann_transport host;
  gann_status (*maximum)(int64_t *values, int count);
  void (*close)(void);
} gann_world;

// The GPU's kernel that gives that queue, a cudaStream_t.
typedef void *gann_stream_kernel(void);

typedef gann_status gann_mpi_open_fn(gann_world *world);
typedef gann_status gann_nccl_open_fn(gann_transport *transport, const gann_world *world);
