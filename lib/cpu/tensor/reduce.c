// Reductions over any set of axes. Terms are made a block at a time and folded into totals of
// float64 or int64, so a reduction needs little memory beyond its result.
#include "cpu/tensor/reduce.h"

#include <string.h>

#include "core/memory.h"
#include "cpu/tensor/kernels.h"
#include "cpu/tensor/loops.h"

// As many totals as stay in a core's cache. With fewer results, each thread has a copy of all the
// totals and a share of the terms; with more, it takes slabs of results with all their terms.
enum { CACHED_TOTALS = 8192 };

enum { TOTALS, X, OTHER }; // the operands of a walk

typedef struct reduction {
  gann_combiner combiner;
  const gann_terms *terms;
  gann_dtype dtype; // of the terms
  bool tuned;
} reduction;

// Applies the binary and unary steps to contiguous operands, or to single elements.
static void make_terms(const gann_run *run, void *context) {
  const reduction *job = context;
  const gann_terms *terms = job->terms;
  gann_run step = *run;
  step.dtype[0] = job->dtype;
  if (terms->other) {
    gann_binary_visitor(terms->op, terms->x->dtype)(
        &step, &(gann_binary_function){.op = terms->op, .alpha = terms->alpha});
    step.data[X] = step.data[0];
    step.dtype[X] = job->dtype;
  }
  if (terms->function) gann_unary_visitor(job->dtype)(&step, (void *)terms->function);
}

static bool has_steps(const gann_terms *terms) { return terms->other || terms->function; }

static void merge(gann_combiner combiner, void *total, const void *term, gann_dtype dtype) {
  if (gann_is_floating(dtype)) {
    double *sum = total, value = gann_load(term, dtype, 0);
    *sum = combiner == GANN_COMBINE_PRODUCT ? *sum * value
           : combiner == GANN_COMBINE_MAXIMUM
               ? fmax(*sum, value)
               : *sum + (combiner == GANN_COMBINE_SQUARES ? value * value : value);
  } else {
    uint64_t *sum = total, value = gann_load_integer(term, dtype, 0);
    *sum = combiner == GANN_COMBINE_PRODUCT ? *sum * value
           : combiner == GANN_COMBINE_ANY   ? *sum | value
                                            : *sum + value;
  }
}

static void plain_fold(const gann_run *run, void *context) {
  const reduction *job = context;
  for (int64_t i = 0; i < run->count; i++) {
    gann_run one = *run;
    one.count = 1;
    for (int t = 0; t <= (job->terms->other ? OTHER : X); t++)
      one.data[t] =
          (char *)run->data[t] + i * run->step[t] * (int64_t)gann_dtype_size(run->dtype[t]);
    void *total = one.data[TOTALS];
    _Alignas(double) char term[sizeof(double)];
    one.data[0] = term;
    if (has_steps(job->terms)) make_terms(&one, context);
    merge(job->combiner, total, has_steps(job->terms) ? term : one.data[X], job->dtype);
  }
}

// Whether the job sums products of rows that lie alike, which are then made in registers.
static bool folds_products(const reduction *job, const gann_walk_axis *axes) {
  const gann_terms *terms = job->terms;
  if (job->combiner != GANN_COMBINE_SUM || !terms->other || terms->op != GANN_MUL ||
      terms->function || !gann_is_floating(job->dtype))
    return false;
  for (int d = 0; d < GANN_BOX_DIMS; d++)
    if (axes[d].stride[X] != axes[d].stride[OTHER]) return false;
  return axes[0].stride[X] == 1;
}

static void tuned_fold(const reduction *job,
                       const gann_tensor *const operands[GANN_WALK_OPERANDS]) {
  gann_blocks blocks;
  const gann_layout *layout = &blocks.layout;
  gann_merge_axes(&blocks.layout, operands, X);
  const gann_walk_axis *axes = layout->axes;
  const bool multiplies = folds_products(job, axes);
  bool buffered = !multiplies && (has_steps(job->terms) || axes[0].stride[X] != 1);
  // Columns are folded down several rows before their totals are touched.
  bool by_columns = axes[0].stride[TOTALS] != 0 && axes[1].stride[TOTALS] == 0;
  gann_cut_blocks(&blocks, buffered ? GANN_BLOCK_BYTES / layout->item_size[X] : 2 * CACHED_TOTALS,
                  by_columns ? 4 : 1);
  const int64_t term_size = (int64_t)gann_dtype_size(job->dtype);
  const gann_reduce_loops *loops = GANN_PICK_BY_SIZE(gann_reduce_loops, term_size);
  gann_buffers buffers;
  gann_reset_buffers(&buffers);
  for (int64_t index = 0; index < blocks.count; index++) {
    gann_block block;
    gann_block_at(&block, &blocks, index);
    const gann_box totals = block.boxes[TOTALS], *terms = &block.boxes[X];
    if (multiplies) {
      loops->fold_products(&totals, terms, &block.boxes[OTHER], block.size);
      continue;
    }
    if (has_steps(job->terms)) {
      block.boxes[0] = gann_dense_box(buffers.bytes[0], block.size, term_size);
      gann_visit_block(&block, layout, &buffers, make_terms, (void *)job);
      terms = &block.boxes[0];
    } else if (buffered) {
      gann_pack_operand(&block, X, &buffers);
    }
    loops->fold(job->combiner, &totals, terms, gann_is_floating(job->dtype), block.size);
  }
}

// A stretch of one axis of x, and what goes with it.
typedef struct stretch {
  int axis;
  int64_t start, length;
} stretch;

static gann_tensor cut(const gann_tensor *x, stretch part) {
  if (part.axis < 0) return gann_borrow(x);
  return gann_borrow_narrowed(x, part.axis, part.start,
                              gann_min(part.length, x->shape.sizes[part.axis] - part.start));
}

// Totals of the given shape in `storage`, with their axes in the order of x's.
static gann_tensor lay_out_totals(const reduction *job, gann_storage *storage,
                                  const gann_shape *shape) {
  gann_tensor totals = {.storage = storage,
                        .shape = *shape,
                        .dtype = gann_is_floating(job->dtype) ? GANN_FLOAT64 : GANN_INT64};
  int order[GANN_MAX_DIMS];
  gann_memory_order(order, job->terms->x);
  int64_t stride = 1;
  for (int i = shape->ndim - 1; i >= 0; stride *= shape->sizes[order[i--]])
    totals.strides[order[i]] = stride;
  return totals;
}

// Sets `totals` to the fold of a stretch of the terms.
static void fold_stretch(const reduction *job, const gann_tensor *totals, stretch part) {
  void *data = gann_data(totals);
  union {
    double number;
    int64_t bits;
  } identity;
  gann_store(&identity, totals->dtype, 0,
             job->combiner == GANN_COMBINE_MAXIMUM ? -INFINITY
                                                   : job->combiner == GANN_COMBINE_PRODUCT);
  for (int64_t i = 0, count = gann_numel(totals); i < count; i++)
    memcpy((int64_t *)data + i, &identity, sizeof identity);
  gann_tensor x = cut(job->terms->x, part), spread = gann_borrow_expanded(totals, &x.shape);
  gann_tensor other = job->terms->other ? cut(job->terms->other, part) : (gann_tensor){0};
  if (gann_numel(&x) == 0) return;
  if (job->tuned)
    tuned_fold(job, GANN_OPERANDS(&spread, &x, gann_or_null(&other)));
  else
    gann_walk(1, plain_fold, (void *)job, &spread, &x, gann_or_null(&other));
}

// The outermost axis of x that is long enough to share among `parts` evenly, or else the longest.
// With `out`, it is one that is not reduced.
static int axis_to_cut(const gann_tensor *x, const gann_tensor *out_or_null, int parts) {
  const int64_t *sizes = (out_or_null ? out_or_null : x)->shape.sizes;
  int order[GANN_MAX_DIMS], longest = 0;
  gann_memory_order(order, x);
  for (int i = 0; i < x->shape.ndim; i++) {
    int64_t size = sizes[order[i]];
    if (size >= 8 * parts || (size > 1 && size % parts == 0)) return order[i];
    if (size > sizes[longest]) longest = order[i];
  }
  return longest;
}

// Merges the threads' totals in order, so that the result does not depend on their timing.
static gann_status fold_in_parts(const reduction *job, const gann_tensor *out, int threads) {
  const gann_tensor *x = job->terms->x;
  int axis = threads > 1 ? axis_to_cut(x, NULL, threads) : -1;
  int64_t size = axis < 0 ? 1 : x->shape.sizes[axis], length = gann_ceil_div(size, threads);
  int64_t parts = gann_ceil_div(size, length), count = gann_numel(out);
  int64_t pitch = gann_round_up(count, 8); // whole cache lines
  GANN_AUTO_FREE int64_t *memory = NULL;
  GANN_ALLOC(memory, parts * pitch);
  gann_storage storage = {.data = memory};
  const gann_tensor totals = lay_out_totals(job, &storage, &out->shape);
  GANN_PARALLEL_FOR((int)parts, part, parts, ({
                      gann_tensor own = totals;
                      own.offset = part * pitch;
                      fold_stretch(job, &own, (stretch){axis, part * length, length});
                    }));
  gann_combiner combiner = job->combiner == GANN_COMBINE_SQUARES ? GANN_COMBINE_SUM : job->combiner;
  for (int64_t part = 1; part < parts; part++)
    for (int64_t i = 0; i < count; i++)
      merge(combiner, memory + i, memory + part * pitch + i, totals.dtype);
  return gann_cpu_copy(out, &totals);
}

// One thread's share of the slabs, which are `length` long on `axis`.
static void fold_slabs(const reduction *job, const gann_tensor *out, int64_t *memory, stretch share,
                       int64_t length) {
  gann_storage storage = {.data = memory};
  const int64_t end = gann_min(share.start + share.length, out->shape.sizes[share.axis]);
  for (int64_t start = share.start; start < end; start += length) {
    stretch slab = {share.axis, start, gann_min(length, end - start)};
    gann_tensor results = cut(out, slab), totals = lay_out_totals(job, &storage, &results.shape);
    fold_stretch(job, &totals, slab);
    (void)gann_cpu_copy(&results, &totals); // which cannot fail
  }
}

static gann_status fold_in_slabs(const reduction *job, const gann_tensor *out, int threads,
                                 int axis) {
  int64_t size = out->shape.sizes[axis], share = gann_ceil_div(size, threads);
  int64_t slice = gann_numel(out) / size;
  int64_t length = gann_min(share, gann_max(1, CACHED_TOTALS / slice));
  int64_t parts = gann_ceil_div(size, share), pitch = gann_round_up(length * slice, 8);
  GANN_AUTO_FREE int64_t *memory = NULL;
  GANN_ALLOC(memory, parts * pitch);
  GANN_PARALLEL_FOR(
      (int)parts, part, parts,
      fold_slabs(job, out, memory + part * pitch, (stretch){axis, part * share, share}, length));
  return GANN_OK;
}

static gann_status fold_terms(const gann_tensor *out, gann_combiner combiner,
                              const gann_terms *terms) {
  if (gann_numel(out) == 0) return GANN_OK;
  reduction job = {combiner, terms, gann_terms_dtype(terms), gann_kernel_level() != GANN_PLAIN};
  if (combiner == GANN_COMBINE_PRODUCT && !gann_is_floating(job.dtype)) job.tuned = false;
  int threads = gann_threads_for(gann_numel(terms->x));
  bool many = gann_numel(out) > CACHED_TOTALS;
  if (!many && threads == 1) return fold_in_parts(&job, out, 1);
  int axis = axis_to_cut(terms->x, many ? out : NULL, threads);
  return out->shape.sizes[axis] > 1 ? fold_in_slabs(&job, out, threads, axis)
                                    : fold_in_parts(&job, out, threads);
}

GANN_KERNEL(GANN_CPU, gann_reduce_kernel, fold_terms);
