// libgann_mpi.so: MPI finds the ranks, and carries host memory between them.
#include <mpi.h>
#include <sched.h>

#include "distributed/transport.h"

enum { MOST_PER_MESSAGE = 1 << 28 }; // MPI counts in ints

static gann_status check(int code) {
  if (code == MPI_SUCCESS) return GANN_OK;
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(code, text, &length);
  return GANN_FAIL(GANN_SYSTEM_ERROR, "MPI failed: %s", text);
}

// Open MPI's own sum of bytes saturates in its vector loop, and wraps in the rest. gann's wraps.
static MPI_Op byte_sum;

// NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature
static void add_bytes(void *terms, void *sums, int *count, MPI_Datatype *type) {
  (void)type;
  for (int i = 0, end = *count; i < end; i++) ((uint8_t *)sums)[i] += ((const uint8_t *)terms)[i];
}

static gann_status sum(void *data, int64_t count, gann_dtype dtype) {
  const MPI_Datatype types[] = {MPI_FLOAT, MPI_DOUBLE, MPI_INT64_T, MPI_UINT8_T};
  for (int64_t done = 0; done < count; done += MOST_PER_MESSAGE)
    GANN_TRY(check(MPI_Allreduce(MPI_IN_PLACE, (char *)data + done * gann_dtype_size(dtype),
                                 (int)gann_min(count - done, MOST_PER_MESSAGE), types[dtype],
                                 dtype == GANN_UINT8 ? byte_sum : MPI_SUM, MPI_COMM_WORLD)));
  return GANN_OK;
}

static gann_status broadcast(void *data, int64_t bytes, int from_rank) {
  for (int64_t done = 0; done < bytes; done += MOST_PER_MESSAGE)
    GANN_TRY(check(MPI_Bcast((char *)data + done, (int)gann_min(bytes - done, MOST_PER_MESSAGE),
                             MPI_BYTE, from_rank, MPI_COMM_WORLD)));
  return GANN_OK;
}

static gann_status maximum(int64_t *values, int count) {
  return check(MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_INT64_T, MPI_MAX, MPI_COMM_WORLD));
}

static void finalize(void) { MPI_Finalize(); }

// A core counts for 1 / n where n ranks may run on it, however the launcher has bound them.
static gann_status share_cores(int *cores, MPI_Comm machine) {
  cpu_set_t own;
  CPU_ZERO(&own);
  sched_getaffinity(0, sizeof own, &own);
  int users[CPU_SETSIZE];
  for (int core = 0; core < CPU_SETSIZE; core++) users[core] = CPU_ISSET(core, &own) != 0;
  GANN_TRY(check(MPI_Allreduce(MPI_IN_PLACE, users, CPU_SETSIZE, MPI_INT, MPI_SUM, machine)));
  double share = 1e-6; // so that three thirds make one
  for (int core = 0; core < CPU_SETSIZE; core++)
    if (CPU_ISSET(core, &own)) share += 1.0 / users[core];
  *cores = (int)gann_max((int64_t)share, 1);
  return GANN_OK;
}

gann_mpi_open_fn gann_mpi_open;

gann_status gann_mpi_open(gann_world *world) {
  int started = 0, granted = 0;
  MPI_Initialized(&started);
  GANN_CHECK(!started, "MPI has been started already");
  GANN_TRY(check(MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &granted)));
  *world = (gann_world){.host = {sum, broadcast}, .maximum = maximum, .close = finalize};
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_size(MPI_COMM_WORLD, &world->size);
  MPI_Comm_rank(MPI_COMM_WORLD, &world->rank);
  GANN_TRY(check(MPI_Op_create(add_bytes, true, &byte_sum)));

  MPI_Comm machine = MPI_COMM_NULL;
  GANN_TRY(
      check(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine)));
  MPI_Comm_size(machine, &world->local_size);
  MPI_Comm_rank(machine, &world->local_rank);
  gann_status status = share_cores(&world->cores, machine);
  MPI_Comm_free(&machine);
  return status;
}
