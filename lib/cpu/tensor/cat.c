// Joining tensors. Parts that are too small to share between threads one at a time, or that
// interleave in the result, are copied together.
#include "core/memory.h"
#include "cpu/tensor/kernels.h"

// In elements: a copy of up to MOST_COPIED stays on one thread, and one of LEAST_COPIED repays its
// setting up. A band of BAND stays in the second-level cache.
enum { LEAST_COPIED = 2048, MOST_COPIED = 32768, BAND = 32768 };

typedef struct joining {
  const gann_tensor *out, *const *parts;
  const int64_t *starts;
  int count, axis;
  int outer;      // the axis along which the result is cut into bands
  int64_t height; // of a band
} joining;

static gann_tensor place_of(const joining *job, int64_t part) {
  return gann_borrow_narrowed(job->out, job->axis, job->starts[part],
                              job->parts[part]->shape.sizes[job->axis]);
}

static void copy_part(const joining *job, int64_t part) {
  gann_tensor place = place_of(job, part);
  (void)gann_cpu_copy(&place, job->parts[part]);
}

static void copy_band(const joining *job, int64_t band) {
  int64_t first = band * job->height;
  int64_t height = gann_min(job->height, job->out->shape.sizes[job->outer] - first);
  for (int part = 0; part < job->count; part++) {
    gann_tensor place = place_of(job, part);
    gann_tensor to = gann_borrow_narrowed(&place, job->outer, first, height);
    gann_tensor from = gann_borrow_narrowed(job->parts[part], job->outer, first, height);
    (void)gann_cpu_copy(&to, &from);
  }
}

static int outermost_axis(const gann_tensor *x) {
  int order[GANN_MAX_DIMS], i = 0;
  gann_memory_order(order, x);
  while (i + 1 < x->shape.ndim && x->shape.sizes[order[i]] == 1) i++;
  return order[i];
}

static gann_status cat(gann_tensor *out, const gann_tensor *const *parts, int count, int axis) {
  int64_t total = gann_numel(out), largest = 0;
  if (total == 0) return GANN_OK;
  GANN_AUTO_FREE int64_t *starts = NULL;
  GANN_ALLOC(starts, count + 1);
  starts[0] = 0;
  for (int i = 0; i < count; i++) {
    starts[i + 1] = starts[i] + parts[i]->shape.sizes[axis];
    largest = gann_max(largest, gann_numel(parts[i]));
  }
  joining job = {out, parts, starts, count, axis, .outer = outermost_axis(out)};
  int64_t rows = out->shape.sizes[job.outer];
  job.height = gann_ceil_div(gann_max(BAND, (int64_t)count * LEAST_COPIED), total / rows);
  job.height = gann_min(job.height, MOST_COPIED / gann_ceil_div(largest, rows));

  int threads = gann_kernel_level() == GANN_PLAIN ? 1 : gann_threads_for(total);
  bool is_banded = gann_kernel_level() != GANN_PLAIN && job.outer != axis && job.height > 0 &&
                   rows >= job.height * gann_max(threads, 2);
  if (is_banded)
    GANN_PARALLEL_FOR(threads, band, gann_ceil_div(rows, job.height), copy_band(&job, band));
  else
    GANN_PARALLEL_FOR(largest <= MOST_COPIED ? threads : 1, part, count, copy_part(&job, part));
  return GANN_OK;
}

GANN_KERNEL(GANN_CPU, gann_cat, cat);
