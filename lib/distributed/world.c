#include "distributed/world.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/plugin.h"
#include "core/quota.h"
#include "gann/ops.h"

enum { MESSAGE_BYTES = 1024, END_OF_SECTION = 1, LEAVING = 2 };

// What ranks tell each other when they meet. Each learns the greatest of every field.
typedef struct greeting {
  int64_t signature, inverted_signature;
  int64_t failed, left; // one more than such a rank, or 0
  int64_t seed, draws;  // the seed is the first rank's
} greeting;

static gann_world world = {.size = 1};
static enum { IN_STEP, DISBANDED, BROKEN } state;
static pid_t member; // a forked child is none

static greeting latest;
static bool latest_failed; // and so every rank knows of a failure
static int section_depth, own_random_depth;
static _Thread_local gann_batch_role batch_role;

const gann_world *gann_the_world(void) { return &world; }
int gann_rank_count(void) { return world.size; }
int gann_rank(void) { return world.rank; }
int gann_local_rank(void) { return world.local_rank; }

void gann_pool_batches(gann_batch_role role) { batch_role = role; }
gann_batch_role gann_batch_role_now(void) { return batch_role; }

gann_status gann_end_transfer(gann_status status) {
  if (status != GANN_OK) state = BROKEN;
  return status;
}

static gann_status exchange(uint64_t signature, bool failed) {
  if (state != IN_STEP) return GANN_FAIL(GANN_SYSTEM_ERROR, "the ranks are no longer connected");
  latest = (greeting){.signature = (int64_t)signature,
                      .inverted_signature = (int64_t)~signature,
                      .failed = failed ? world.rank + 1 : 0,
                      .left = signature == LEAVING ? world.rank + 1 : 0};
  gann_random_state(&latest.seed, &latest.draws);
  if (world.rank > 0) latest.seed = INT64_MIN;
  return gann_end_transfer(world.maximum((int64_t *)&latest, sizeof latest / sizeof(int64_t)));
}

static gann_status meet(uint64_t signature, const char *failure) {
  latest_failed = true;
  GANN_TRY(exchange(signature, failure != NULL));
  if (latest.left) {
    state = DISBANDED;
    return GANN_FAIL(GANN_INVALID, "rank %d has ended, but rank %d still needs it",
                     (int)latest.left - 1, world.rank);
  }
  if (latest.failed) { // the launcher may kill that rank before it has said why
    char message[MESSAGE_BYTES] = "";
    if (failure) snprintf(message, sizeof message, "%s", failure);
    int rank = (int)latest.failed - 1;
    GANN_TRY(gann_end_transfer(world.host.broadcast(message, sizeof message, rank)));
    return GANN_FAIL(GANN_INVALID, "rank %d failed: %s", rank, message);
  }
  GANN_CHECK(latest.signature == ~latest.inverted_signature,
             "the ranks are out of step: each must make the same calls, with tensors of the same "
             "shapes, dtypes and devices");
  latest_failed = false;
  return GANN_OK;
}

gann_status gann_meet(uint64_t signature) { return meet(signature, NULL); }

void gann_begin_section(bool own_random) {
  latest_failed = false;
  section_depth++;
  if (!own_random || own_random_depth > 0) return;
  own_random_depth = section_depth;
  int64_t seed = 0, draws = 0;
  gann_random_state(&seed, &draws);
  gann_set_random_state(seed ^ ((int64_t)world.rank << 32), draws);
}

gann_status gann_end_section(const char *failure) {
  GANN_CHECK(section_depth > 0, "no section has begun");
  if (own_random_depth == section_depth--) own_random_depth = 0;
  if (world.size == 1) return GANN_OK;
  gann_status status = failure && latest_failed ? GANN_OK : meet(END_OF_SECTION, failure);
  if (own_random_depth == 0 && state == IN_STEP) gann_set_random_state(latest.seed, latest.draws);
  return status;
}

// A rank that ends in error does not wait for the others: the launcher ends them.
static void leave(int exit_status, void *unused) {
  (void)unused;
  if (exit_status != 0 || getpid() != member) return;
  if (state == IN_STEP) exchange(LEAVING, false);
  if (state != BROKEN) world.close();
}

// How many processes the launcher says that it started, and in which variable.
static long launched(const char **variable) {
  static const char *const SIZES[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE",
                                      "SLURM_STEP_NUM_TASKS"};
  size_t count = sizeof SIZES / sizeof *SIZES;
  if (!getenv("PMIX_RANK")) count--; // without MPI, Slurm's tasks are strangers
  for (size_t i = 0; i < count; i++) {
    const char *size = getenv(*variable = SIZES[i]);
    if (size) return strtol(size, NULL, 10);
  }
  return 1;
}

gann_status gann_join_ranks(void) {
  static const gann_plugin MPI = {"MPI transport", "libgann_mpi.so", "GANN_MPI_LIBRARY",
                                  "gann_mpi_open", "install Open MPI, and build gann again"};
  const char *variable = NULL, *wanted = getenv("GANN_DISTRIBUTED");
  long expected = launched(&variable);
  if (expected <= 1 || (wanted && *wanted == '0')) return GANN_OK;

  void *open = NULL;
  GANN_TRY(gann_load_plugin(&open, &MPI));
  gann_world joined = {0};
  GANN_TRY(((gann_mpi_open_fn *)open)(&joined));
  if (joined.size != expected)
    return GANN_FAIL(GANN_UNSUPPORTED,
                     "the launcher started %ld processes (%s), but gann's MPI sees %d: they belong "
                     "to different MPIs; use the mpirun of the one that gann was built with",
                     expected, variable, joined.size);
  world = joined;
  member = getpid();
  on_exit(leave, NULL);
  setenv("GANN_DISTRIBUTED", "0", true); // programs that a rank starts are no ranks
  if (getenv("OMP_NUM_THREADS")) return GANN_OK;
  return gann_set_thread_count((int)fmin(world.cores, ceil(gann_cpu_quota("") / world.local_size)));
}
