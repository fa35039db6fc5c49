// Finding and counting values. None of these has a gradient.
#include <inttypes.h>
#include <math.h>

#include "core/op.h"
#include "gann/sets.h"
#include "ops/index_kernels.h"

static gann_status nonzero_forward(const gann_call *call) {
  const gann_tensor *x = call->inputs[0];
  GANN_AUTO gann_tensor zero = {0}, flags = {0}, host = {0}, mask = {0}, positions = {0};
  if (x->dtype != GANN_UINT8) {
    GANN_TRY(gann_new_zeros(&zero, x, &(gann_shape){0}));
    GANN_TRY(gann_binary(&flags, GANN_NE, x, &zero, 1));
  }
  GANN_TRY(gann_convert(&host, x->dtype == GANN_UINT8 ? x : &flags, GANN_UINT8, GANN_CPU));
  GANN_TRY(gann_packed(&mask, &host));
  GANN_TRY(GANN_RUN(GANN_CPU, gann_nonzero_kernel, &positions, &mask));
  return gann_convert(call->outputs[0], &positions, GANN_INT64, x->device);
}

GANN_OP(NONZERO) = {.name = "nonzero", .kind = GANN_ALLOCATES, .forward = nonzero_forward};

gann_status gann_nonzero(gann_tensor *out, const gann_tensor *x) {
  return GANN_APPLY(out, &NONZERO, NULL, x);
}

typedef struct binning {
  int64_t bins;
  double low, high;
} binning;

static gann_status infer_histogram(const gann_call *call) {
  const binning *by = call->attributes;
  GANN_CHECK(by->bins >= 1 && by->low < by->high &&
                 isfinite((by->high - by->low) * (double)by->bins),
             "histc: cannot cut the range from %g to %g into %" PRId64 " bins", by->low, by->high,
             by->bins);
  return gann_lay_out_indices(call->outputs[0], call->inputs[0], GANN_SHAPE(by->bins));
}

static gann_status histogram_forward(const gann_call *call) {
  const binning *by = call->attributes;
  GANN_AUTO gann_tensor values = {0};
  GANN_TRY(gann_packed(&values, call->inputs[0]));
  GANN_TRY(gann_fill(call->outputs[0], 0));
  return GANN_RUN(values.device, gann_histogram_kernel, call->outputs[0], &values, by->low,
                  by->high);
}

GANN_OP(HISTOGRAM) = {.name = "histogram",
                      .attributes = GANN_ATTRIBUTES(binning, bins, low, high),
                      .infer = infer_histogram,
                      .forward = histogram_forward};

gann_status gann_histogram(gann_tensor *out, const gann_tensor *x, int64_t bins, double low,
                           double high) {
  binning by = {bins, low, high};
  return GANN_APPLY(out, &HISTOGRAM, &by, x);
}

typedef struct searching {
  bool right;
} searching;

static gann_status infer_search(const gann_call *call) {
  const gann_tensor *sorted = call->inputs[0], *values = call->inputs[1];
  GANN_TRY(gann_check_alike("searchsorted", sorted, values));
  int last = sorted->shape.ndim - 1;
  bool fits = last == 0 || (last > 0 && values->shape.ndim == last + 1);
  for (int axis = 0; fits && axis < last; axis++)
    fits = sorted->shape.sizes[axis] == values->shape.sizes[axis];
  GANN_CHECK(fits, "searchsorted: %s is neither a vector nor a line for each line of %s",
             GANN_SIZES(sorted), GANN_SIZES(values));
  return gann_lay_out_indices(call->outputs[0], values, &values->shape);
}

static gann_status search_forward(const gann_call *call) {
  if (gann_numel(call->outputs[0]) == 0) return GANN_OK;
  GANN_AUTO gann_tensor sorted = {0}, values = {0};
  GANN_TRY(gann_packed(&sorted, call->inputs[0]));
  GANN_TRY(gann_packed(&values, call->inputs[1]));
  int last = sorted.shape.ndim - 1;
  int64_t count = last > 0 ? values.shape.sizes[last] : gann_numel(&values);
  int64_t lines = gann_numel(&values) / count;
  gann_tensor flat[] = {gann_borrow_flat(call->outputs[0], lines, count),
                        gann_borrow_flat(&sorted, lines, sorted.shape.sizes[last]),
                        gann_borrow_flat(&values, lines, count)};
  return GANN_RUN(values.device, gann_search_sorted_kernel, &flat[0], &flat[1], &flat[2],
                  ((const searching *)call->attributes)->right);
}

GANN_OP(SEARCH_SORTED) = {.name = "search_sorted",
                          .attributes = GANN_ATTRIBUTES(searching, right),
                          .infer = infer_search,
                          .forward = search_forward};

gann_status gann_search_sorted(gann_tensor *out, const gann_tensor *sorted,
                               const gann_tensor *values, bool right) {
  return GANN_APPLY(out, &SEARCH_SORTED, &(searching){right}, sorted, values);
}
