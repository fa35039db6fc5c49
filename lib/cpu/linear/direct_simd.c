// Convolution of a real image with few channels. A row of a window's taps is one run of x, which
// the micro-kernel reads where it lies. Each blade of y comes from that blade of the weight.
#include "cpu/linear/forward.h"
#include "cpu/linear/packing.h"
#include "cpu/simd/lanes.h"
#include "cpu/simd/tile.h"
#include "cpu/tasks.h"

enum { MOST_WEIGHT_BYTES = 24 << 10 }; // they must stay in the first-level cache

typedef struct job {
  const gann_convolution *conv;
  const real *x;
  const real *weights; // (taps, inputs, vectors, LANES)
  real *y;
  ending end;
  int64_t vectors; // of filters, through the blades
  gann_span inner; // the cells of a line whose windows lie within the image's width
  int64_t tasks;
} job;

// Where one vector of filters goes in a line of y.
typedef struct destination {
  int64_t at, lanes;
  channel_ending end;
} destination;

// A line of y, for some vectors of filters.
typedef struct strip {
  const real *x, *weights; // at the first row of taps that lies in the image
  int64_t tap_rows;        // how many do
  destination to[TILE_VECTORS];
} strip;

// Computes `cells` from `first` on, by a span of each row's taps.
GANN_INLINE void sum_cells(const job *j, const strip *s, int64_t first, gann_span taps, int cells,
                           int vectors) {
  const gann_convolution *conv = j->conv;
  const gann_conv_axis *columns = &conv->columns;
  const int64_t inputs = conv->inputs, outputs = conv->outputs, pitch = j->vectors * LANES;
  const int64_t column = first * columns->stride - columns->padding + taps.first;
  tile t;
  tile_clear(&t, cells, vectors);
  for (int64_t i = 0; i < s->tap_rows; i++) {
    tile_add_product(&t, cells, vectors, (taps.end - taps.first) * inputs,
                     s->x + (i * conv->rows.dilation * columns->input + column) * inputs,
                     columns->stride * inputs, 1,
                     s->weights + (i * columns->taps + taps.first) * inputs * pitch, pitch);
  }
  real *const y = j->y;
  GANN_UNROLL for (int v = 0; v < vectors; v++) {
    const destination to = s->to[v];
    GANN_UNROLL for (int i = 0; i < cells; i++) {
      int64_t at = to.at + (first + i) * outputs;
      store_ended(y, to.end, t.sums[i][v], at, to.lanes);
    }
  }
}

GANN_INLINE void sum_strip(const job *j, const strip *s, int vectors) {
  const gann_conv_axis *columns = &j->conv->columns;
  const int cells = vectors == TILE_VECTORS ? TILE_ROWS : TILE_NARROW_ROWS;
  for (int64_t first = 0; first < columns->output;) {
    if (first >= j->inner.first && first < j->inner.end) {
      first = gann_min(first, j->inner.end - cells); // the last tile may repeat some cells
      sum_cells(j, s, first, (gann_span){0, columns->taps}, cells, vectors);
      first += cells;
      continue;
    }
    gann_span taps = gann_clip(first * columns->stride - columns->padding, 1, columns->taps,
                               (gann_span){0, columns->input});
    sum_cells(j, s, first++, taps, 1, vectors);
  }
}

static void sum_line(const job *j, int64_t line) {
  const gann_convolution *conv = j->conv;
  const gann_conv_axis *rows = &conv->rows, *columns = &conv->columns;
  int64_t top = line % rows->output * rows->stride - rows->padding;
  gann_span taps = gann_clip(top, rows->dilation, rows->taps, (gann_span){0, rows->input});
  int64_t source = line / rows->output * rows->input + top + taps.first * rows->dilation;
  int64_t per_blade = j->vectors / conv->y_blades;
  for (int64_t first = 0, count; first < j->vectors; first += count) {
    count = j->vectors - first >= TILE_VECTORS ? TILE_VECTORS : gann_min(j->vectors - first, 2);
    strip s;
    s.x = j->x + source * columns->input * conv->inputs;
    s.weights =
        j->weights + (taps.first * columns->taps * conv->inputs * j->vectors + first) * LANES;
    s.tap_rows = taps.end - taps.first;
    for (int64_t v = 0; v < count; v++) {
      int64_t blade = (first + v) / per_blade, channel = (first + v) % per_blade * LANES;
      int64_t cell = blade * gann_output_cells(conv) + line * columns->output;
      s.to[v] = (destination){cell * conv->outputs + channel, conv->outputs - channel,
                              ending_at(&j->end, blade, channel, conv->outputs - channel)};
    }
    if (count == TILE_VECTORS)
      sum_strip(j, &s, TILE_VECTORS);
    else if (TILE_VECTORS > 2 && count == 2)
      sum_strip(j, &s, 2);
    else
      sum_strip(j, &s, 1);
  }
  GANN_VARIANT(gann_finish_cells)
  (conv, j->y, j->end.steps, (gann_span){line * columns->output, (line + 1) * columns->output});
}

static void run_task(void *context, int64_t task) {
  const job *j = context;
  gann_span lines =
      gann_share((gann_span){0, j->conv->batch * j->conv->rows.output}, task, j->tasks);
  for (int64_t line = lines.first; line < lines.end; line++) sum_line(j, line);
}

static int64_t vectors_of(const gann_convolution *conv) {
  return conv->y_blades * gann_ceil_div(conv->outputs, LANES);
}

static gann_status make_weights(gann_tensor *out, const gann_tensor *weight, const void *context) {
  const gann_convolution *conv = context;
  int64_t taps = conv->rows.taps * conv->columns.taps, inputs = conv->inputs;
  int64_t vectors = vectors_of(conv);
  GANN_TRY(gann_new(out, weight, GANN_SHAPE(taps * inputs * vectors * LANES)));
  vec *to = gann_data(out);
  for (int64_t blade = 0; blade < conv->y_blades; blade++) {
    for (int64_t o = 0; o < conv->outputs; o += LANES, to++) {
      const real *from =
          (const real *)gann_data(weight) + (blade * conv->outputs + o) * inputs * taps;
      for (int64_t i = 0; i < inputs; i++)
        lanes_load(to + i * vectors, inputs * vectors, from + i * taps, inputs * taps,
                   gann_min(LANES, conv->outputs - o), taps);
    }
  }
  return GANN_OK;
}

static gann_span inner_cells(const gann_conv_axis *columns) {
  return gann_clip(-columns->padding, columns->stride, columns->output,
                   (gann_span){0, columns->input - columns->taps + 1});
}

static double cycles(const gann_convolution *conv, const real *x) {
  (void)x;
  if (conv->x_blades > 1 || conv->adjoint || conv->groups > 1 || conv->inputs >= LANES ||
      conv->columns.dilation > 1)
    return INFINITY;
  gann_span inner = inner_cells(&conv->columns);
  int64_t width = inner.end - inner.first, edges = conv->columns.output - width;
  double depth = (double)(conv->rows.taps * conv->columns.taps * conv->inputs);
  if (width < TILE_NARROW_ROWS ||
      depth * (double)vectors_of(conv) * GANN_VECTOR_BYTES > MOST_WEIGHT_BYTES)
    return INFINITY;
  return (double)(conv->batch * conv->rows.output) * (double)vectors_of(conv) *
         (double)(width + 3 + 3 * edges) * 0.45 * depth;
}

static gann_status convolve(const gann_tensor *y, const gann_convolution *conv,
                            const gann_tensor *x, const gann_tensor *weight,
                            const gann_tensor *bias_or_null) {
  GANN_AUTO gann_tensor weights = {0};
  GANN_TRY(GANN_VARIANT(gann_packed_weight)(&weights, weight, &(packing){make_weights, conv, {0}},
                                            conv));
  int64_t work = (int64_t)cycles(conv, NULL);
  int threads = gann_conv_threads(conv, (double)work);
  job j = {conv,
           gann_data(x),
           gann_data(&weights),
           gann_data(y),
           ending_of(conv, gann_data(y), gann_data_or_null(bias_or_null)),
           vectors_of(conv),
           inner_cells(&conv->columns),
           gann_tasks_for(threads, work)};
  gann_run_tasks(threads, j.tasks, run_task, &j);
  return GANN_OK;
}

const forward_path GANN_VARIANT(gann_direct_path) = {cycles, {convolve, NULL}};
