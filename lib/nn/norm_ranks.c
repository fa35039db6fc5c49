// A norm's statistics over the rows of all the ranks. Its sums are linear in the data, so they add
// up once every rank takes them about the same centre.
#include "distributed/world.h"
#include "gann/ops.h"
#include "nn/norm_steps.h"

// The same `length` entries of each record, from `first` on.
static gann_tensor entries_of(const gann_norm_job *job, const gann_tensor *records,
                              const double *first, int64_t length) {
  gann_tensor entries = gann_borrow(records);
  entries.offset += first - job->records;
  entries.shape.sizes[2] = length;
  return entries;
}

static gann_status pool_centres(const gann_norm_job *job, const gann_tensor *records) {
  gann_norm_record r = gann_norm_record_at(job->records, job->n, 0);
  gann_tensor centres = entries_of(job, records, r.centre, job->n);
  return gann_copy_from_first_rank((const gann_tensor *[]){&centres}, 1);
}

static gann_status pool_sums(gann_norm_job *job, const gann_tensor *records) {
  gann_norm_record r = gann_norm_record_at(job->records, job->n, 0);
  gann_tensor sums = entries_of(job, records, r.sum, r.residual - r.sum);
  double own = gann_batch_role_now() == GANN_BATCH_STAND_IN ? 0 : (double)job->pixels;
  if (own == 0) GANN_TRY(gann_fill(&sums, 0));
  GANN_AUTO gann_tensor pixels = {0};
  GANN_TRY(gann_full(&pixels, GANN_SHAPE(1), own, GANN_FLOAT64, GANN_CPU));
  GANN_TRY(gann_sum_over_ranks((const gann_tensor *[]){&sums, &pixels}, 2));
  GANN_TRY(gann_item(&job->batch_pixels, &pixels));
  job->share = own / job->batch_pixels;
  return GANN_OK;
}

const gann_norm_ranks *gann_ranks_of_batch(void) {
  static const gann_norm_ranks RANKS = {pool_centres, pool_sums};
  return gann_batch_role_now() == GANN_BATCH_APART ? NULL : &RANKS;
}
