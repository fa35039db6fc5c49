// The tiling for any convolution: a tile is one output cell, and its row on x's side is the
// window that the cell sees, as (taps, inputs).
#include "cpu/linear/engine.h"

// Tiles whose windows are clipped alike and evenly spaced: those inside a line of the image, or all
// if each is an image of one line.
typedef struct stretch {
  int64_t offset; // of the first window's first tap in a blade of x, which may be outside the image
  gann_span rows, columns; // the taps that lie inside
  int64_t count, step;
} stretch;

static stretch find_stretch(const gann_plan *plan, int64_t number) {
  const gann_convolution *conv = plan->images;
  const gann_conv_axis *rows = &conv->rows, *columns = &conv->columns;
  gann_tile_place place = gann_place_of(plan, number);
  int64_t line = place.row * rows->stride - rows->padding, cell = conv->groups * conv->inputs;
  int64_t column = place.column * columns->stride - columns->padding;
  stretch s = {((place.image * rows->input + line) * columns->input + column) * cell,
               gann_clip(line, rows->dilation, rows->taps, (gann_span){0, rows->input}),
               gann_clip(column, columns->dilation, columns->taps, (gann_span){0, columns->input}),
               1, columns->stride * cell};
  if (plan->tiles == conv->batch) {
    s.count = plan->tiles - number;
    s.step = rows->input * columns->input * cell;
  } else if (s.columns.end - s.columns.first == columns->taps) {
    int64_t last_start =
        columns->input - 1 + columns->padding - (columns->taps - 1) * columns->dilation;
    s.count = gann_min(columns->output, last_start / columns->stride + 1) - place.column;
  }
  return s;
}

typedef enum transfer { READ, ADD, STORE } transfer;

// One segment of each window of a stretch, of which the elements in `inside` lie in the image.
typedef struct segments {
  real *rows, *image;
  int64_t count, step, stride, width;
  gann_span inside;
  int64_t channels, gap; // of a pair of blades, whose segments are one tap each
} segments;

GANN_INLINE vec_mask move_vector(transfer kind, real *row, real *image, lane_map lanes,
                                 vec_mask peaks) {
  if (kind == READ) {
    vec v = load_lanes(image, lanes);
    vec_store(row, v);
    return raise_peaks(peaks, v);
  }
  vec v = vec_load(row);
  store_lanes(image, kind == ADD ? v + load_lanes(image, lanes) : v, lanes);
  return peaks;
}

GANN_INLINE vec_mask move_pairs(transfer kind, segments s, vec_mask peaks) {
  for (int64_t c = 0; c < s.channels; c += HALF, s.rows += s.stride) {
    lane_map lanes = {gann_min(s.channels - c, HALF), s.gap};
    for (int64_t t = 0; t < s.count; t++)
      peaks = move_vector(kind, s.rows + t * LANES, s.image + t * s.step + c, lanes, peaks);
  }
  return peaks;
}

GANN_INLINE vec_mask move_whole(transfer kind, segments s, vec_mask peaks) {
  if (s.gap != 0) return move_pairs(kind, s, peaks);
  int64_t whole = s.width / LANES, rest = s.width % LANES;
  for (int64_t t = 0; t < s.count; t++) {
    real *row = s.rows + t * LANES, *image = s.image + t * s.step;
    for (int64_t v = 0; v < whole; v++, row += s.stride, image += LANES)
      peaks = move_vector(kind, row, image, (lane_map){LANES, 0}, peaks);
    if (rest > 0 && kind != ADD) peaks = move_vector(kind, row, image, (lane_map){rest, 0}, peaks);
  }
  // Neighbouring windows overlap, and a masked store would hold up the next one's load.
  for (int64_t i = 0; kind == ADD && i < rest; i++) {
    for (int64_t t = 0; t < s.count; t++)
      s.image[t * s.step + whole * LANES + i] += s.rows[whole * s.stride + t * LANES + i];
  }
  return peaks;
}

// For segments that lie on the padding, wholly or in part.
static vec_mask move_clipped(transfer kind, segments s, vec_mask peaks) {
  for (int64_t first = 0; first < s.width; first += LANES, s.rows += s.stride) {
    int64_t start = gann_max(first, s.inside.first), end = gann_min(first + LANES, s.inside.end);
    for (int64_t t = 0; t < s.count; t++) {
      real *row = s.rows + t * LANES;
      if (kind == READ) vec_store(row, (vec){0});
      for (int64_t i = start; i < end; i++) {
        if (kind == READ)
          row[i - first] = s.image[t * s.step + i];
        else
          s.image[t * s.step + i] += row[i - first];
      }
      if (kind == READ && start < end) peaks = raise_peaks(peaks, vec_load(row));
    }
  }
  return peaks;
}

GANN_INLINE magnitude move_windows(const gann_plan *plan, const tile_rows *rows, real *x,
                                   transfer kind) {
  const gann_convolution *conv = plan->images;
  const gann_plan_side side = plan->x;
  int64_t cell = conv->groups * conv->inputs, line = conv->columns.input * cell;
  int64_t blade_size = conv->batch * conv->rows.input * line;
  int64_t run = side.width / side.channels,
          segment_size = side.vectors / side.segments * rows->stride;
  vec_mask peaks = {0};
  for (int64_t number = rows->tiles.first; number < rows->tiles.end;) {
    stretch w = find_stretch(plan, number);
    w.count = gann_min(w.count, rows->tiles.end - number);
    for (int64_t blade = 0; blade < plan->conv->x_blades; blade++) {
      const blade_source from = source_of_blade(plan, GANN_ROLE_X, blade);
      real *image = x + from.blade * blade_size + rows->channel;
      segments s = {rows->data + blade * rows->blade_stride + (number - rows->tiles.first) * LANES,
                    .count = w.count,
                    .step = w.step,
                    .stride = rows->stride,
                    .width = side.width,
                    .channels = from.channels,
                    .gap = from.apart * blade_size};
      for (int64_t i = 0; i < conv->rows.taps; i++) {
        for (int64_t j = 0; j < conv->columns.taps; j += run, s.rows += segment_size) {
          s.image = image +
                    (w.offset + i * conv->rows.dilation * line + j * conv->columns.dilation * cell);
          s.inside = (gann_span){(w.columns.first - j) * side.channels,
                                 gann_min(w.columns.end - j, run) * side.channels};
          if (i < w.rows.first || i >= w.rows.end) s.inside.end = 0;
          if (s.inside.first <= 0 && s.inside.end == side.width)
            peaks = move_whole(kind, s, peaks);
          else
            peaks = move_clipped(kind, s, peaks);
        }
      }
    }
    number += w.count;
  }
  return kind == READ && plan->shortcuts ? highest_peak(peaks) : 0;
}

static magnitude read_input(const gann_plan *plan, const tile_rows *rows, const real *x) {
  return move_windows(plan, rows, (real *)x, READ);
}

static void add_to_input(const gann_plan *plan, real *grad_x, const tile_rows *rows) {
  if (gann_windows_pave(plan))
    move_windows(plan, rows, grad_x, STORE);
  else
    move_windows(plan, rows, grad_x, ADD);
}

// One vector of channels in a run of cells of y, `cell` elements apart.
typedef struct column {
  real *rows;
  int64_t at, cell, count;
} column;

enum { RUN = 8 }; // cells, so that y is walked nearly in order

GANN_INLINE void write_column(column c, real *y, channel_ending end, lane_map lanes) {
  for (int64_t t = 0; t < c.count; t++, c.at += c.cell)
    store_lanes(y + c.at, end_vector(end, vec_load(c.rows + t * LANES), c.at, lanes.count), lanes);
}

GANN_INLINE vec_mask read_column(column c, const output_gradient *from, real *sums, real slope,
                                 lane_map lanes, vec_mask peaks) {
  vec sum = {0};
  for (int64_t t = 0; t < c.count; t++, c.at += c.cell) {
    vec grad = load_gradient(from, c.at, lanes, slope);
    vec_store(c.rows + t * LANES, grad);
    peaks = raise_peaks(peaks, grad);
    sum += grad;
  }
  vec_add_to(sums, sum, LANES);
  return peaks;
}

// Writes y with `end`, or reads its gradient `from`.
typedef struct cell_transfer {
  real *y;
  const ending *end;
  const output_gradient *from;
  real slope;
  vec_mask peaks;
} cell_transfer;

// `place` is the vector's among the sums for the bias.
GANN_INLINE void move_column(cell_transfer *t, column c, blade_source source, int64_t channel,
                             int64_t place, lane_map lanes) {
  c.at += channel;
  if (t->from)
    t->peaks = read_column(c, t->from, t->from->bias_sums + place, t->slope, lanes, t->peaks);
  else
    write_column(c, t->y, pair_ending_at(t->end, source.blade, source.apart, channel, lanes),
                 lanes);
}

GANN_INLINE magnitude move_cells(const gann_plan *plan, const tile_rows *rows, cell_transfer t) {
  const gann_span tiles = rows->tiles;
  const int64_t cell = plan->images->groups * plan->images->outputs, first = rows->channel;
  for (int64_t blade = 0; blade < plan->conv->y_blades; blade++) {
    const blade_source source = source_of_blade(plan, GANN_ROLE_Y, blade);
    const int64_t channels = source.channels, gap = source.apart * plan->tiles * cell;
    for (int64_t number = tiles.first; number < tiles.end; number += RUN) {
      column c = {rows->data + blade * rows->blade_stride + (number - tiles.first) * LANES,
                  (source.blade * plan->tiles + number) * cell, cell,
                  gann_min(RUN, tiles.end - number)};
      int64_t o = 0, place = blade * plan->y.vectors * LANES;
      for (; gap != 0 && o < channels; o += HALF, c.rows += rows->stride)
        move_column(&t, c, source, o, place + 2 * o, (lane_map){gann_min(channels - o, HALF), gap});
      for (; o + LANES <= channels; o += LANES, c.rows += rows->stride)
        move_column(&t, c, source, first + o, place + o, (lane_map){LANES, 0});
      if (o < channels)
        move_column(&t, c, source, first + o, place + o, (lane_map){channels - o, 0});
    }
  }
  return t.from && plan->shortcuts ? highest_peak(t.peaks) : 0;
}

static void write_output(const gann_plan *plan, real *y, const tile_rows *rows, const ending *end) {
  const ending own = *end; // which the stores cannot change
  move_cells(plan, rows, (cell_transfer){y, &own, .from = NULL});
}

static magnitude read_output(const gann_plan *plan, const tile_rows *rows,
                             const output_gradient *from) {
  const output_gradient own = *from;
  return move_cells(plan, rows, (cell_transfer){.from = &own, (real)gann_conv_slope(plan->conv)});
}

static void finish(const gann_plan *plan, real *y, gann_span tiles, int first) {
  GANN_VARIANT(gann_finish_cells)(plan->images, y, first, tiles);
}

const tiling GANN_VARIANT(gann_window_tiling) = {read_input, add_to_input, write_output,
                                                 read_output, finish};
