// The tiling by Winograd's F(4x4, 3x3), F(3x3, 4x4) and F(2x2, 5x5), with 36 products for a 6x6
// square; by F(4x4, 2x2), with 25 for a 5x5 one; and by F(2x2, 3x3), with 16 for a 4x4 one.
//
// Along one axis, sum_ik grad_i w_k x_(i+k) pairs x with the coefficients of the product of two
// polynomials, grad and w. That product is fixed by its values at six points: 0, +-A, +-B and
// infinity. So w and grad are evaluated there, and x is paired with Lagrange's polynomials.
// A product of one degree less needs no point at infinity, which gives the `span` of 5, and one
// of two degrees less does without +-B, which gives that of 4.
#include "cpu/linear/engine.h"

enum { MAX_SPAN = 6 };

// These points round about a third as much as the usual 1 and 2, and are exact in binary.
#define A ((real)0.625)
#define B ((real)1.5)
#define AA (A * A)
#define BB (B * B)

// Pairs six cells with Lagrange's polynomials, whose denominators are left to the weights.
GANN_INLINE void cells_to_points(vec p[MAX_SPAN], const vec x[MAX_SPAN], int span) {
  if (span == 4) {
    p[0] = x[2] - AA * x[0];
    p[1] = x[2] + A * x[1];
    p[2] = x[2] - A * x[1];
    p[3] = x[3] - AA * x[1];
    return;
  }
  vec even_a = x[4] - BB * x[2], odd_a = x[3] - BB * x[1];
  vec even_b = x[4] - AA * x[2], odd_b = x[3] - AA * x[1];
  p[0] = x[4] - (AA + BB) * x[2] + AA * BB * x[0];
  p[1] = even_a + A * odd_a;
  p[2] = even_a - A * odd_a;
  p[3] = even_b + B * odd_b;
  p[4] = even_b - B * odd_b;
  if (span > 5) p[5] = x[5] - (AA + BB) * x[3] + AA * BB * x[1];
}

// The transpose of cells_to_points.
GANN_INLINE void points_to_cells(vec x[MAX_SPAN], const vec p[MAX_SPAN], int span) {
  vec even_a = p[1] + p[2], odd_a = A * (p[1] - p[2]);
  if (span == 4) {
    x[0] = -AA * p[0];
    x[1] = odd_a - AA * p[3];
    x[2] = p[0] + even_a;
    x[3] = p[3];
    return;
  }
  vec even_b = p[3] + p[4], odd_b = B * (p[3] - p[4]);
  x[0] = AA * BB * p[0];
  x[1] = -BB * odd_a - AA * odd_b;
  x[2] = -(AA + BB) * p[0] - BB * even_a - AA * even_b;
  x[3] = odd_a + odd_b;
  x[4] = p[0] + even_a + even_b;
  if (span == 5) return;
  x[1] += AA * BB * p[5];
  x[3] -= (AA + BB) * p[5];
  x[5] = p[5];
}

// The values at the points of the polynomial with `count` coefficients, from 2 to 5.
GANN_INLINE void evaluate(vec p[MAX_SPAN], const vec c[MAX_SPAN], int count, int span) {
  GANN_UNROLL for (int pair = 0; pair < 2; pair++) {
    real point = pair ? B : A, square = point * point;
    vec even = c[0], odd = c[1];
    if (count > 2) even += square * (count > 4 ? c[2] + square * c[4] : c[2]);
    if (count > 3) odd += square * c[3];
    p[2 * pair + 1] = even + point * odd;
    p[2 * pair + 2] = even - point * odd;
  }
  p[0] = c[0];
  if (span != 5) p[span - 1] = c[count - 1];
}

// The transpose of evaluate.
GANN_INLINE void moments(vec c[MAX_SPAN], const vec p[MAX_SPAN], int count, int span) {
  vec even_a = p[1] + p[2], odd_a = p[1] - p[2];
  c[0] = p[0] + even_a;
  c[1] = A * odd_a;
  c[2] = AA * even_a;
  c[3] = A * AA * odd_a;
  c[4] = AA * AA * even_a;
  if (span > 4) {
    vec even_b = p[3] + p[4], odd_b = p[3] - p[4];
    c[0] += even_b;
    c[1] += B * odd_b;
    c[2] += BB * even_b;
    c[3] += B * BB * odd_b;
    c[4] += BB * BB * even_b;
  }
  if (span != 5) c[count - 1] += p[span - 1];
}

GANN_INLINE void divide_by_denominators(vec p[MAX_SPAN], int span) {
  if (span == 4) {
    GANN_UNROLL for (int i = 0; i < 3; i++) p[i] *= 1 / (i == 0 ? -AA : 2 * AA);
    return;
  }
  p[0] *= 1 / (AA * BB);
  GANN_UNROLL for (int i = 1; i < 5; i++) p[i] *= 1 / (2 * (i < 3 ? AA : -BB) * (AA - BB));
}

GANN_INLINE void transform_taps(real *points, int64_t point_stride, const real *taps,
                                int64_t length, int tile_size, int span) {
  const int size = span + 1 - tile_size; // of the kernel
  for (int64_t n = 0; n < length; n += LANES) {
    vec half[MAX_SPAN][MAX_SPAN], line[MAX_SPAN], p[MAX_SPAN];
    GANN_UNROLL for (int j = 0; j < size; j++) {
      GANN_UNROLL for (int i = 0; i < size; i++) line[i] =
          vec_load(taps + (i * size + j) * length + n);
      evaluate(half[j], line, size, span);
      divide_by_denominators(half[j], span);
    }
    GANN_UNROLL for (int i = 0; i < span; i++) {
      GANN_UNROLL for (int j = 0; j < size; j++) line[j] = half[j][i];
      evaluate(p, line, size, span);
      divide_by_denominators(p, span);
      GANN_UNROLL for (int j = 0; j < span; j++)
          vec_store(points + (i * span + j) * point_stride + n, p[j]);
    }
  }
}

GANN_INLINE void transform_points(real *taps, const real *points, int64_t point_stride,
                                  int64_t length, int tile_size, int span) {
  const int size = span + 1 - tile_size; // of the kernel
  for (int64_t n = 0; n < length; n += LANES) {
    vec half[MAX_SPAN][MAX_SPAN], line[MAX_SPAN], p[MAX_SPAN];
    GANN_UNROLL for (int i = 0; i < span; i++) {
      GANN_UNROLL for (int j = 0; j < span; j++) p[j] =
          vec_load(points + (i * span + j) * point_stride + n);
      divide_by_denominators(p, span);
      moments(half[i], p, size, span);
    }
    GANN_UNROLL for (int j = 0; j < size; j++) {
      GANN_UNROLL for (int i = 0; i < span; i++) p[i] = half[i][j];
      divide_by_denominators(p, span);
      moments(line, p, size, span);
      GANN_UNROLL for (int i = 0; i < size; i++)
          vec_store(taps + (i * size + j) * length + n, line[i]);
    }
  }
}

// Calls function(..., tile size, span) with constants for the plan's.
#define FOR_TILES_OF(plan, function, ...)                                                          \
  ((plan)->tile_span[0] == 4   ? function(__VA_ARGS__, 2, 4)                                       \
   : (plan)->tile_span[0] == 5 ? function(__VA_ARGS__, 4, 5)                                       \
   : (plan)->tile_size == 4    ? function(__VA_ARGS__, 4, 6)                                       \
   : (plan)->tile_size == 3    ? function(__VA_ARGS__, 3, 6)                                       \
                               : function(__VA_ARGS__, 2, 6))

void GANN_VARIANT(gann_taps_to_points)(const gann_plan *plan, real *points, int64_t point_stride,
                                       const real *taps, int64_t length) {
  FOR_TILES_OF(plan, transform_taps, points, point_stride, taps, length);
}

void GANN_VARIANT(gann_points_to_taps)(const gann_plan *plan, real *taps, const real *points,
                                       int64_t point_stride, int64_t length) {
  FOR_TILES_OF(plan, transform_points, taps, points, point_stride, length);
}

typedef enum transfer { READ_INPUT, ADD_TO_INPUT, WRITE_OUTPUT, READ_OUTPUT } transfer;

// One tile's square of an image, and what a transfer needs to move one vector of channels through
// it.
typedef struct square {
  real *image;
  int64_t row_step, column_step, point_step;
  int64_t ahead;          // from its cells to those of a later square, which are prefetched
  unsigned rows, columns; // a bit for each that lies inside the image
  real slope;
  ending end;
  output_gradient gradient;
  vec_mask peaks; // of points that between them sum every cell that was read
} square;

GANN_INLINE bool has(unsigned bits, int index) { return bits >> index & 1; }

GANN_INLINE void read_square(square *s, int64_t at, real *points, lane_map lanes, int span) {
  vec half[MAX_SPAN][MAX_SPAN], line[MAX_SPAN], p[MAX_SPAN];
  for (int i = 0; i < span; i++, at += s->row_step) {
    unsigned inside = has(s->rows, i) ? s->columns : 0;
    GANN_UNROLL for (int j = 0; j < span; j++) {
      if (j > 0) prefetch_lanes(s->image + at + j * s->column_step + s->ahead, lanes);
      line[j] = has(inside, j) ? load_lanes(s->image + at + j * s->column_step, lanes) : (vec){0};
    }
    cells_to_points(half[i], line, span);
  }
  for (int j = 0; j < span; j++, points += s->point_step) {
    GANN_UNROLL for (int i = 0; i < span; i++) line[i] = half[i][j];
    cells_to_points(p, line, span);
    if (j == 0 || j == span - 1) s->peaks = raise_peaks(raise_peaks(s->peaks, p[0]), p[span - 1]);
    GANN_UNROLL for (int64_t i = 0; i < span; i++)
        vec_store(points + i * span * s->point_step, p[i]);
  }
}

GANN_INLINE void add_square(const square *s, int64_t at, const real *points, lane_map lanes,
                            int span) {
  vec half[MAX_SPAN][MAX_SPAN], line[MAX_SPAN], p[MAX_SPAN];
  for (int j = 0; j < span; j++, points += s->point_step) {
    GANN_UNROLL for (int64_t i = 0; i < span; i++) p[i] =
        vec_load(points + i * span * s->point_step);
    points_to_cells(half[j], p, span);
  }
  for (int i = 0; i < span; i++, at += s->row_step) {
    if (!has(s->rows, i)) continue;
    GANN_UNROLL for (int j = 0; j < span; j++) p[j] = half[j][i];
    points_to_cells(line, p, span);
    // All loads come first: one that follows a masked store beside it waits for that store.
    GANN_UNROLL for (int j = 0; j < span; j++) {
      if (has(s->columns, j)) line[j] += load_lanes(s->image + at + j * s->column_step, lanes);
    }
    GANN_UNROLL for (int j = 0; j < span; j++) {
      if (has(s->columns, j)) store_lanes(s->image + at + j * s->column_step, line[j], lanes);
    }
  }
}

GANN_INLINE void write_square(const square *s, int64_t at, const real *points, channel_ending end,
                              lane_map lanes, int size, int span) {
  vec half[MAX_SPAN][MAX_SPAN], line[MAX_SPAN], p[MAX_SPAN];
  for (int j = 0; j < span; j++, points += s->point_step) {
    GANN_UNROLL for (int64_t i = 0; i < span; i++) p[i] =
        vec_load(points + i * span * s->point_step);
    moments(line, p, size, span);
    GANN_UNROLL for (int i = 0; i < size; i++) half[i][j] = line[i];
  }
  GANN_UNROLL for (int i = 0; i < size; i++, at += s->row_step) {
    if (!has(s->rows, i)) break;
    moments(line, half[i], size, span);
    GANN_UNROLL for (int j = 0; j < size; j++) {
      if (!has(s->columns, j)) break;
      int64_t cell = at + j * s->column_step;
      store_lanes(s->image + cell, end_vector(end, line[j], cell, lanes.count), lanes);
    }
  }
}

GANN_INLINE void read_gradient_square(square *s, int64_t at, real *points, real *bias_sums,
                                      lane_map lanes, int size, int span) {
  vec half[MAX_SPAN][MAX_SPAN], line[MAX_SPAN], p[MAX_SPAN], total = {0};
  for (int i = 0; i < size; i++, at += s->row_step) {
    unsigned inside = has(s->rows, i) ? s->columns : 0;
    vec sum = {0};
    GANN_UNROLL for (int j = 0; j < size; j++) {
      prefetch_lanes(s->gradient.grad + at + j * s->column_step + s->ahead, lanes);
      line[j] = has(inside, j)
                    ? load_gradient(&s->gradient, at + j * s->column_step, lanes, s->slope)
                    : (vec){0};
      sum += line[j];
    }
    total += sum;
    evaluate(half[i], line, size, span);
  }
  vec_add_to(bias_sums, total, LANES);
  for (int j = 0; j < span; j++, points += s->point_step) {
    GANN_UNROLL for (int i = 0; i < size; i++) line[i] = half[i][j];
    evaluate(p, line, size, span);
    if (j == (span == 4 ? 1 : 3)) s->peaks = raise_peaks(s->peaks, p[j]);
    GANN_UNROLL for (int64_t i = 0; i < span; i++)
        vec_store(points + i * span * s->point_step, p[i]);
  }
}

// Runs a transfer on one vector of a square, from the source's channel number `channel` on.
GANN_INLINE void move_square(square *s, transfer kind, int size, int span, int64_t at, real *points,
                             real *bias_sums, blade_source from, int64_t channel, lane_map lanes) {
  at += channel;
  switch (kind) {
  case READ_INPUT: read_square(s, at, points, lanes, span); break;
  case ADD_TO_INPUT: add_square(s, at, points, lanes, span); break;
  case WRITE_OUTPUT:
    write_square(s, at, points, pair_ending_at(&s->end, from.blade, from.apart, channel, lanes),
                 lanes, size, span);
    break;
  case READ_OUTPUT: read_gradient_square(s, at, points, bias_sums, lanes, size, span);
  }
}

// Where a tile's square lies in the real blade of an image.
typedef struct square_place {
  int64_t offset; // of its first cell, which may be outside
  unsigned rows, columns;
} square_place;

static unsigned bits_inside(int64_t start, int64_t step_size, int count, gann_span bounds) {
  gann_span inside = gann_clip(start, step_size, count, bounds);
  return (1U << inside.end) - (1U << inside.first);
}

// The image that tile `index` covers, counting a volume's planes as images, or -1 if it has none.
static int64_t image_of(const gann_plan *plan, int64_t index, int64_t sample, bool input) {
  const gann_conv_axis *depth = &plan->conv->depth;
  if (!gann_has_depth(plan->conv)) return sample;
  int64_t plane = index % plan->stack - (input ? depth->padding : 0),
          planes = input ? depth->input : depth->output;
  return index < plan->tiles && plane >= 0 && plane < planes ? sample * planes + plane : -1;
}

static void place_squares(square_place *out, const gann_plan *plan, gann_span tiles, bool input) {
  const gann_conv_axis *rows = &plan->conv->rows, *columns = &plan->conv->columns;
  int64_t height = input ? rows->input : rows->output;
  int64_t width = input ? columns->input : columns->output;
  int64_t cell = plan->images->groups * (input ? plan->images->inputs : plan->images->outputs);
  int size = (int)(input ? plan->tile_span[0] : plan->tile_size);
  gann_tile_place place = gann_place_of(plan, gann_max(tiles.first, 0) / plan->stack);
  for (int64_t t = tiles.first; t < tiles.end; t++) {
    if (t > gann_max(tiles.first, 0) && (plan->stack == 1 || t % plan->stack == 0))
      gann_next_place(plan, &place);
    int64_t image = t < 0 ? -1 : image_of(plan, t, place.image, input);
    if (image < 0) {
      *out++ = (square_place){0};
      continue;
    }
    int64_t top = image * height;
    int64_t line = top + gann_tile_origin(plan, rows, place.row) - (input ? rows->padding : 0);
    int64_t column = gann_tile_origin(plan, columns, place.column) - (input ? columns->padding : 0);
    gann_span bounds = {top, top + height};
    *out++ = (square_place){(line * width + column) * cell,
                            bits_inside(line, rows->dilation, size, bounds),
                            bits_inside(column, columns->dilation, size, (gann_span){0, width})};
  }
}

// Runs a transfer over some tiles, a blade at a time so that an image is walked along its lines.
// The squares are `size` cells a side in y, and `span` in x.
GANN_INLINE magnitude move_tiles(const gann_plan *plan, const tile_rows *rows, square s,
                                 transfer kind, int size, int span) {
  enum { BATCH = 64 };
  const gann_convolution *conv = plan->images;
  const gann_span tiles = rows->tiles;
  bool input = kind == READ_INPUT || kind == ADD_TO_INPUT;
  const gann_role role = input ? GANN_ROLE_X : GANN_ROLE_Y;
  const int64_t stride = rows->stride;
  int64_t cell = conv->groups * (input ? conv->inputs : conv->outputs);
  int64_t line = (input ? conv->columns.input : conv->columns.output) * cell;
  int64_t blade_size =
      conv->batch * line *
      (input ? conv->depth.input * conv->rows.input : conv->depth.output * conv->rows.output);
  s.row_step = conv->rows.dilation * line;
  s.column_step = conv->columns.dilation * cell;
  s.point_step = rows->slot_stride;

  for (int64_t first = tiles.first; first < tiles.end; first += BATCH) {
    square_place places[BATCH];
    int64_t count = gann_min(BATCH, tiles.end - first);
    place_squares(places, plan, (gann_span){first, first + count}, input);
    for (int64_t blade = 0; blade < plan->roles[role].blades; blade++) {
      const blade_source from = source_of_blade(plan, role, blade);
      const int64_t channels = from.channels, gap = from.apart * blade_size;
      for (int64_t t = 0; t < count; t++) {
        real *points = rows->data + blade * rows->blade_stride + (first - tiles.first + t) * LANES;
        real *sums =
            kind == READ_OUTPUT ? s.gradient.bias_sums + blade * plan->y.vectors * LANES : points;
        int64_t at = from.blade * blade_size + places[t].offset, c = 0;
        s.rows = places[t].rows;
        if (!s.rows && (kind == ADD_TO_INPUT || kind == WRITE_OUTPUT)) continue;
        s.columns = places[t].columns;
        int64_t later = t + (channels > LANES ? 1 : 2);
        s.ahead = (later < count ? places[later].offset
                                 : blade_size + places[gann_min(later - count, count - 1)].offset) -
                  places[t].offset;
        for (; gap != 0 && c < channels; c += HALF, points += stride)
          move_square(&s, kind, size, span, at, points, sums + 2 * c, from, c,
                      (lane_map){gann_min(channels - c, HALF), gap});
        for (; c + LANES <= channels; c += LANES, points += stride)
          move_square(&s, kind, size, span, at, points, sums + c, from, rows->channel + c,
                      (lane_map){LANES, 0});
        if (c < channels)
          move_square(&s, kind, size, span, at, points, sums + c, from, rows->channel + c,
                      (lane_map){channels - c, 0});
      }
    }
  }
  return highest_peak(s.peaks);
}

GANN_INLINE magnitude move_input(const gann_plan *plan, const tile_rows *rows, square s,
                                 transfer kind) {
  if (plan->tile_span[0] == 4) return move_tiles(plan, rows, s, kind, 0, 4);
  if (plan->tile_span[0] == 5) return move_tiles(plan, rows, s, kind, 0, 5);
  return move_tiles(plan, rows, s, kind, 0, 6);
}

static magnitude read_input(const gann_plan *plan, const tile_rows *rows, const real *x) {
  return move_input(plan, rows, (square){.image = (real *)x}, READ_INPUT);
}

static void add_to_input(const gann_plan *plan, real *grad_x, const tile_rows *rows) {
  move_input(plan, rows, (square){.image = grad_x}, ADD_TO_INPUT);
}

static void write_output(const gann_plan *plan, real *y, const tile_rows *rows, const ending *end) {
  square s = {.image = y, .end = *end};
  FOR_TILES_OF(plan, move_tiles, plan, rows, s, WRITE_OUTPUT);
}

static magnitude read_output(const gann_plan *plan, const tile_rows *rows,
                             const output_gradient *from) {
  square s = {.slope = (real)gann_conv_slope(plan->conv), .gradient = *from};
  return FOR_TILES_OF(plan, move_tiles, plan, rows, s, READ_OUTPUT);
}

// Runs the later steps on the cells of `count` tiles, the first at `place`, within one row of
// tiles.
static void finish_tiles(const gann_plan *plan, real *y, gann_tile_place place, int64_t count,
                         int first) {
  const gann_convolution *conv = plan->images;
  const gann_conv_axis *rows = &conv->rows, *columns = &conv->columns;
  int64_t top = gann_tile_origin(plan, rows, place.row),
          left = gann_tile_origin(plan, columns, place.column);
  int64_t bottom = gann_min(rows->output, top + plan->tile_size * rows->dilation);
  int64_t right = gann_min(columns->output, left + count * plan->tile_size * columns->dilation);
  int64_t length = columns->dilation == 1 ? right - left : 1;
  for (int64_t row = top; row < bottom; row += rows->dilation) {
    for (int64_t column = left; column < right; column += length * columns->dilation) {
      int64_t cell = (place.image * rows->output + row) * columns->output + column;
      GANN_VARIANT(gann_finish_cells)(conv, y, first, (gann_span){cell, cell + length});
    }
  }
}

static void finish(const gann_plan *plan, real *y, gann_span tiles, int first) {
  for (int64_t count; tiles.first < tiles.end; tiles.first += count) {
    gann_tile_place place = gann_place_of(plan, tiles.first / plan->stack);
    place.image = image_of(plan, tiles.first, place.image, false);
    count = plan->conv->columns.dilation > 1 || plan->stack > 1
                ? 1
                : gann_min(tiles.end - tiles.first, plan->tile_columns - place.column);
    if (place.image >= 0) finish_tiles(plan, y, place, count, first);
  }
}

const tiling GANN_VARIANT(gann_winograd_tiling) = {read_input, add_to_input, write_output,
                                                   read_output, finish};
