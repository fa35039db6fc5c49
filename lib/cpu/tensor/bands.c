// Work in bands: an operation that passes over a tensor several times, as `cat` does once for each
// part, finishes a stretch that fits the cache before it starts the next. Threads share the bands.
#include "core/memory.h"
#include "cpu/tensor/kernels.h"
#include "ops/rearrange.h"

// Sizes in elements.
enum {
  LEAST_COPIED = 2048, // a smaller copy takes longer to set up than to run
  MOST_COPIED = 32768, // a larger one would start threads of its own
  BAND = 32768,        // fits the second-level cache
};

static gann_status run_band(gann_passes *passes, const gann_tensor *out, const gann_tensor *x,
                            const void *attributes, int axis, int64_t first, int64_t height) {
  height = gann_min(height, out->shape.sizes[axis] - first);
  gann_tensor to = gann_borrow_narrowed(out, axis, first, height);
  gann_tensor from = gann_borrow_narrowed(x, axis, first, height);
  return passes(&to, &from, attributes);
}

static gann_status in_bands(gann_passes *passes, const gann_tensor *out, const gann_tensor *x,
                            const void *attributes, int axis) {
  int64_t total = gann_max(gann_numel(out), gann_numel(x)), rows = out->shape.sizes[axis];
  int threads = gann_threads_for(total);
  if (gann_kernel_level() == GANN_PLAIN || total <= BAND || rows < 2 * (int64_t)threads)
    return passes(out, x, attributes);
  int64_t height = gann_ceil_div(BAND, total / rows);
  int failures = 0;
  GANN_PARALLEL_FOR(threads, band, gann_ceil_div(rows, height),
                    run_band(passes, out, x, attributes, axis, band * height, height) == GANN_OK
                        ? 0
                        : __atomic_add_fetch(&failures, 1, __ATOMIC_RELAXED));
  return failures == 0 ? GANN_OK : GANN_FAIL(GANN_NO_MEMORY, "out of memory");
}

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
  joining job = {out, parts, starts, count, axis, .outer = gann_outermost_axis(out)};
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

GANN_KERNEL(GANN_CPU, gann_bands_kernel, in_bands);
GANN_KERNEL(GANN_CPU, gann_cat, cat);
