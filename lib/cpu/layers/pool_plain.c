// Pooling, one window and one channel at a time.
#include <string.h>

#include "cpu/layers/layers.h"

typedef struct window {
  gann_pool_window rows, columns;
  int64_t origin;                    // the index in x of pixel (0, 0) of its sample and channel
  int64_t row_stride, column_stride; // in x
  double cells;                      // the divisor of its average
} window;

// The window behind an element of the pooled image.
static window window_of(const gann_pool_call *call, const gann_tensor *pooled, int64_t index) {
  const int64_t *sizes = pooled->shape.sizes;
  int64_t channels = sizes[3], pixel = index / channels;
  int64_t column = pixel % sizes[2], row = pixel / sizes[2] % sizes[1];
  int64_t sample = pixel / sizes[2] / sizes[1], row_stride = call->columns.extent * channels;
  return (window){.rows = gann_window_span(call->rows, row),
                  .columns = gann_window_span(call->columns, column),
                  .origin = sample * call->rows.extent * row_stride + index % channels,
                  .row_stride = row_stride,
                  .column_stride = channels,
                  .cells = (double)(gann_window_cells(call->kind, call->rows, row) *
                                    gann_window_cells(call->kind, call->columns, column))};
}

static int64_t index_of(const window *w, int64_t row, int64_t column) {
  return w->origin + row * w->row_stride + column * w->column_stride;
}

static double cell_of(const gann_pool_call *call, const window *w, int64_t row, int64_t column) {
  return (double)((row - w->rows.start) * call->columns.size + column - w->columns.start);
}

static gann_status forward(const gann_tensor *out, const gann_tensor *winners,
                           const gann_pool_call *call, const gann_tensor *x,
                           const gann_tensor *keys) {
  if (!keys) keys = x;
  int64_t count = gann_numel(out), key_count = gann_numel(keys);
  for (int64_t index = 0; index < count; index++) {
    window w = window_of(call, out, index);
    double sum = 0, best_key = 0, best = 0, winner = -1;
    for (int64_t row = w.rows.first; row < w.rows.end; row++)
      for (int64_t column = w.columns.first; column < w.columns.end; column++) {
        double value = gann_load(gann_data(x), x->dtype, index_of(&w, row, column));
        double key = gann_load(gann_data(keys), x->dtype, index_of(&w, row, column) % key_count);
        sum += value;
        if (winner < 0 || key > best_key || isnan(key)) {
          best_key = key;
          best = value;
          winner = cell_of(call, &w, row, column);
        }
      }
    double result = gann_pool_selects(call->kind) ? best : sum / w.cells;
    gann_store(gann_data(out), x->dtype, index, result);
    if (winners) gann_store(gann_data(winners), x->dtype, index, winner);
  }
  return GANN_OK;
}

static gann_status backward(const gann_tensor *grad_x, const gann_pool_call *call,
                            const gann_tensor *grad, const gann_tensor *winners) {
  void *sums = gann_data(grad_x);
  gann_dtype dtype = grad->dtype;
  memset(sums, 0, (size_t)gann_numel(grad_x) * gann_dtype_size(dtype));
  for (int64_t index = 0, count = gann_numel(grad); index < count; index++) {
    window w = window_of(call, grad, index);
    double share = gann_load(gann_data(grad), dtype, index) / (winners ? 1 : w.cells);
    for (int64_t row = w.rows.first; row < w.rows.end; row++)
      for (int64_t column = w.columns.first; column < w.columns.end; column++) {
        if (winners &&
            gann_load(gann_data(winners), dtype, index) != cell_of(call, &w, row, column))
          continue;
        int64_t at = index_of(&w, row, column);
        gann_store(sums, dtype, at, gann_load(sums, dtype, at) + share);
      }
  }
  return GANN_OK;
}

static gann_status pick(const gann_tensor *out, const gann_pool_call *call, const gann_tensor *x,
                        const gann_tensor *winners) {
  int64_t count = gann_numel(out), width = call->columns.size;
#pragma omp parallel for num_threads(gann_team_for(8 * count))
  for (int64_t index = 0; index < count; index++) {
    window w = window_of(call, out, index);
    int64_t cell = (int64_t)gann_load(gann_data(winners), x->dtype, index);
    int64_t at = index_of(&w, w.rows.start + cell / width, w.columns.start + cell % width);
    gann_store(gann_data(out), x->dtype, index, gann_load(gann_data(x), x->dtype, at));
  }
  return GANN_OK;
}

GANN_KERNEL(GANN_CPU, gann_pool_pick_kernel, pick);

const gann_pool_passes gann_plain_pool_passes = {forward, backward};
