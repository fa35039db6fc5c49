// Real depthwise convolution by small square kernels. A patch of y stays in registers, so that each
// vector of x is loaded once for all the windows that hold it.
#include "cpu/linear/forward.h"
#include "cpu/linear/packing.h"
#include "cpu/simd/tile.h"
#include "cpu/tasks.h"

enum { PATCH_ROWS = 2, PATCH_COLUMNS = 4, MOST_TAPS = 5, MOST_STRIDE = 2 };

typedef struct job {
  const gann_convolution *conv;
  const real *x;
  const real *weights; // a cell of zeros, and then (vectors of channels, taps, LANES)
  real *y;
  ending end;
  int64_t tasks;
} job;

typedef struct patch {
  // The cells of x that it reads. Those on the padding point at zeros.
  const real *cells[(PATCH_ROWS - 1) * MOST_STRIDE + MOST_TAPS]
                   [(PATCH_COLUMNS - 1) * MOST_STRIDE + MOST_TAPS];
  int64_t shift;         // from those to its own, if they are an earlier patch's
  int64_t at;            // of its first cell in y
  int64_t rows, columns; // that lie in y
} patch;

GANN_INLINE int span_of(int cells, int taps, int stride) { return (cells - 1) * stride + taps; }

GANN_INLINE void store_patch(const job *j, vec sums[][PATCH_COLUMNS], channel_ending end,
                             int64_t at, int64_t rows, int64_t columns, int64_t lanes) {
  const int64_t channels = j->conv->groups, line = j->conv->columns.output * channels;
  real *const y = j->y;
  GANN_UNROLL for (int i = 0; i < PATCH_ROWS; i++) {
    GANN_UNROLL for (int k = 0; k < PATCH_COLUMNS; k++) {
      if (i < rows && k < columns)
        store_ended(y, end, sums[i][k], at + i * line + k * channels, lanes);
    }
  }
}

GANN_INLINE void sum_patch(const job *j, const patch *p, int64_t channel, int64_t lanes, int taps,
                           int stride) {
  const int64_t channels = j->conv->groups, pitch = gann_round_up(channels, LANES);
  const real *weights = j->weights + pitch + channel * taps * taps;
  const int64_t from = p->shift + channel;
  vec sums[PATCH_ROWS][PATCH_COLUMNS] = {0};
  GANN_UNROLL for (int row = 0; row < span_of(PATCH_ROWS, taps, stride); row++) {
    GANN_UNROLL for (int column = 0; column < span_of(PATCH_COLUMNS, taps, stride); column++) {
      vec value = vec_load_up_to(p->cells[row][column] + from, lanes);
      GANN_UNROLL for (int i = 0; i < PATCH_ROWS; i++) {
        GANN_UNROLL for (int k = 0; k < PATCH_COLUMNS; k++) {
          int64_t down = row - i * stride, across = column - k * stride;
          if (down >= 0 && down < taps && across >= 0 && across < taps)
            sums[i][k] += value * vec_load(weights + (down * taps + across) * LANES);
        }
      }
    }
  }
  const channel_ending end = ending_at(&j->end, 0, channel, lanes);
  if (p->rows == PATCH_ROWS && p->columns >= PATCH_COLUMNS && is_branchless(end))
    store_patch(j, sums, end, p->at + channel, PATCH_ROWS, PATCH_COLUMNS, lanes);
  else
    store_patch(j, sums, end, p->at + channel, p->rows, p->columns, lanes);
}

// Computes `count` lines of one image of y, from `line` on, which is counted through the batch.
GANN_INLINE void sum_lines(const job *j, int64_t line, int64_t count, int taps, int stride) {
  const gann_conv_axis rows = j->conv->rows, columns = j->conv->columns;
  const int64_t channels = j->conv->groups, top = line % rows.output * stride - rows.padding;
  const real *image = j->x + line / rows.output * rows.input * columns.input * channels;
  const bool rows_inside = top >= 0 && top + span_of(PATCH_ROWS, taps, stride) <= rows.input;
  bool was_inside = false;
  patch p;
  p.rows = count;
  p.shift = 0;
  for (int64_t first = 0; first < columns.output; first += PATCH_COLUMNS) {
    p.at = (line * columns.output + first) * channels;
    p.columns = columns.output - first;
    const int64_t left = first * stride - columns.padding;
    bool is_inside =
        rows_inside && left >= 0 && left + span_of(PATCH_COLUMNS, taps, stride) <= columns.input;
    p.shift = was_inside && is_inside ? p.shift + channels * PATCH_COLUMNS * stride : 0;
    was_inside = is_inside;
    for (int i = 0; p.shift == 0 && i < span_of(PATCH_ROWS, taps, stride); i++) {
      int64_t row = top + i, column = left;
      uint64_t width = row >= 0 && row < rows.input ? columns.input : 0;
      GANN_UNROLL for (int k = 0; k < span_of(PATCH_COLUMNS, taps, stride); k++, column++) {
        p.cells[i][k] = (uint64_t)column < width ? image + (row * columns.input + column) * channels
                                                 : j->weights;
      }
    }
    int64_t c = 0;
    for (; c + LANES <= channels; c += LANES) sum_patch(j, &p, c, LANES, taps, stride);
    if (c < channels) sum_patch(j, &p, c, channels - c, taps, stride);
  }
}

static void run_task(void *context, int64_t task) {
  const job own = *(const job *)context, *j = &own; // which the stores cannot change
  const gann_convolution *conv = j->conv;
  const int64_t height = conv->rows.output, width = conv->columns.output;
  gann_span lines = gann_share((gann_span){0, conv->batch * height}, task, j->tasks);
  for (int64_t line = lines.first, count; line < lines.end; line += count) {
    count = gann_min(gann_min(PATCH_ROWS, lines.end - line), height - line % height);
    if (conv->rows.taps == 3)
      conv->rows.stride == 1 ? sum_lines(j, line, count, 3, 1) : sum_lines(j, line, count, 3, 2);
    else
      conv->rows.stride == 1 ? sum_lines(j, line, count, 5, 1) : sum_lines(j, line, count, 5, 2);
    GANN_VARIANT(gann_finish_cells)
    (conv, j->y, j->end.steps, (gann_span){line * width, (line + count) * width});
  }
}

static gann_status make_weights(gann_tensor *out, const gann_tensor *weight, const void *context) {
  const gann_convolution *conv = context;
  int64_t taps = conv->rows.taps * conv->columns.taps, pitch = gann_round_up(conv->groups, LANES);
  GANN_TRY(gann_new_zeros(out, weight, GANN_SHAPE(1 + taps, pitch)));
  real *to = (real *)gann_data(out) + pitch;
  const real *from = gann_data(weight);
  for (int64_t c = 0; c < conv->groups; c++) {
    for (int64_t tap = 0; tap < taps; tap++)
      to[(c / LANES * taps + tap) * LANES + c % LANES] = *from++;
  }
  return GANN_OK;
}

static double cycles(const gann_convolution *conv, const real *x) {
  (void)x;
  const gann_conv_axis *rows = &conv->rows, *columns = &conv->columns;
  bool fits = gann_is_depthwise(conv) && conv->x_blades == 1 && conv->y_blades == 1 &&
              (rows->taps == 3 || rows->taps == 5) && columns->taps == rows->taps &&
              rows->stride <= MOST_STRIDE && columns->stride == rows->stride &&
              rows->dilation == 1 && columns->dilation == 1;
  double vectors = (double)(gann_output_cells(conv) * gann_ceil_div(conv->groups, LANES));
  return fits ? vectors * (double)(rows->taps * rows->taps + 4 * rows->stride) : INFINITY;
}

static gann_status convolve(const gann_tensor *y, const gann_convolution *conv,
                            const gann_tensor *x, const gann_tensor *weight,
                            const gann_tensor *bias_or_null) {
  GANN_AUTO gann_tensor weights = {0};
  GANN_TRY(GANN_VARIANT(gann_packed_weight)(&weights, weight, &(packing){make_weights, conv, {0}},
                                            conv));
  int64_t work = 2 * (int64_t)cycles(conv, NULL);
  int threads = gann_threads_for(work);
  job j = {conv,
           gann_data(x),
           gann_data(&weights),
           gann_data(y),
           ending_of(conv, gann_data(y), gann_data_or_null(bias_or_null)),
           gann_tasks_for(threads, work)};
  gann_run_tasks(threads, j.tasks, run_task, &j);
  return GANN_OK;
}

const forward_path GANN_VARIANT(gann_stencil_path) = {cycles, {convolve, NULL}};
