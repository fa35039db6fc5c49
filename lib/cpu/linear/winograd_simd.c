// The tiling by Winograd's F(4x4, 3x3), F(3x3, 4x4) and F(2x2, 5x5): 36 products for a 6x6 square.
//
// Along one axis, sum_ik grad_i w_k x_(i+k) pairs x with the coefficients of the product of two
// polynomials, grad and w. That product is fixed by its values at six points: 0, +-A, +-B and
// infinity. So w and grad are evaluated there, and x is paired with Lagrange's polynomials.
#include "cpu/linear/engine.h"

enum { SPAN = GANN_WINOGRAD_SPAN };

// These points round about a third as much as the usual 1 and 2, and are exact in binary.
#define A ((real)0.625)
#define B ((real)1.5)
#define AA (A * A)
#define BB (B * B)

// Pairs six cells with Lagrange's polynomials, whose denominators are left to the weights.
GANN_INLINE void cells_to_points(vec p[SPAN], const vec x[SPAN]) {
  vec even_a = x[4] - BB * x[2], odd_a = x[3] - BB * x[1];
  vec even_b = x[4] - AA * x[2], odd_b = x[3] - AA * x[1];
  p[0] = x[4] - (AA + BB) * x[2] + AA * BB * x[0];
  p[1] = even_a + A * odd_a;
  p[2] = even_a - A * odd_a;
  p[3] = even_b + B * odd_b;
  p[4] = even_b - B * odd_b;
  p[5] = x[5] - (AA + BB) * x[3] + AA * BB * x[1];
}

// The transpose of cells_to_points.
GANN_INLINE void points_to_cells(vec x[SPAN], const vec p[SPAN]) {
  vec even_a = p[1] + p[2], odd_a = A * (p[1] - p[2]);
  vec even_b = p[3] + p[4], odd_b = B * (p[3] - p[4]);
  x[0] = AA * BB * p[0];
  x[1] = AA * BB * p[5] - BB * odd_a - AA * odd_b;
  x[2] = -(AA + BB) * p[0] - BB * even_a - AA * even_b;
  x[3] = odd_a + odd_b - (AA + BB) * p[5];
  x[4] = p[0] + even_a + even_b;
  x[5] = p[5];
}

// The values at the points of the polynomial with `count` coefficients, from 2 to 5.
GANN_INLINE void evaluate(vec p[SPAN], const vec c[SPAN], int count) {
  GANN_UNROLL for (int pair = 0; pair < 2; pair++) {
    real point = pair ? B : A, square = point * point;
    vec even = c[0], odd = c[1];
    if (count > 2) even += square * (count > 4 ? c[2] + square * c[4] : c[2]);
    if (count > 3) odd += square * c[3];
    p[2 * pair + 1] = even + point * odd;
    p[2 * pair + 2] = even - point * odd;
  }
  p[0] = c[0];
  p[5] = c[count - 1];
}

// The transpose of evaluate.
GANN_INLINE void moments(vec c[SPAN], const vec p[SPAN], int count) {
  vec even_a = p[1] + p[2], odd_a = p[1] - p[2], even_b = p[3] + p[4], odd_b = p[3] - p[4];
  c[0] = p[0] + even_a + even_b;
  c[1] = A * odd_a + B * odd_b;
  c[2] = AA * even_a + BB * even_b;
  c[3] = A * AA * odd_a + B * BB * odd_b;
  c[4] = AA * AA * even_a + BB * BB * even_b;
  c[count - 1] += p[5];
}

GANN_INLINE void divide_by_denominators(vec p[SPAN]) {
  p[0] *= 1 / (AA * BB);
  GANN_UNROLL for (int i = 1; i < 5; i++) p[i] *= 1 / (2 * (i < 3 ? AA : -BB) * (AA - BB));
}

GANN_INLINE void transform_taps(real *points, int64_t point_stride, const real *taps,
                                int64_t length, int size) {
  for (int64_t n = 0; n < length; n += LANES) {
    vec half[SPAN][SPAN], line[SPAN], p[SPAN];
    GANN_UNROLL for (int j = 0; j < size; j++) {
      GANN_UNROLL for (int i = 0; i < size; i++) line[i] =
          vec_load(taps + (i * size + j) * length + n);
      evaluate(half[j], line, size);
      divide_by_denominators(half[j]);
    }
    GANN_UNROLL for (int i = 0; i < SPAN; i++) {
      GANN_UNROLL for (int j = 0; j < size; j++) line[j] = half[j][i];
      evaluate(p, line, size);
      divide_by_denominators(p);
      GANN_UNROLL for (int j = 0; j < SPAN; j++)
          vec_store(points + (i * SPAN + j) * point_stride + n, p[j]);
    }
  }
}

GANN_INLINE void transform_points(real *taps, const real *points, int64_t point_stride,
                                  int64_t length, int size) {
  for (int64_t n = 0; n < length; n += LANES) {
    vec half[SPAN][SPAN], line[SPAN], p[SPAN];
    GANN_UNROLL for (int i = 0; i < SPAN; i++) {
      GANN_UNROLL for (int j = 0; j < SPAN; j++) p[j] =
          vec_load(points + (i * SPAN + j) * point_stride + n);
      divide_by_denominators(p);
      moments(half[i], p, size);
    }
    GANN_UNROLL for (int j = 0; j < size; j++) {
      GANN_UNROLL for (int i = 0; i < SPAN; i++) p[i] = half[i][j];
      divide_by_denominators(p);
      moments(line, p, size);
      GANN_UNROLL for (int i = 0; i < size; i++)
          vec_store(taps + (i * size + j) * length + n, line[i]);
    }
  }
}

void GANN_VARIANT(gann_taps_to_points)(real *points, int64_t point_stride, const real *taps,
                                       int64_t length, int64_t kernel_size) {
  if (kernel_size == 3) {
    transform_taps(points, point_stride, taps, length, 3);
  } else if (kernel_size == 4) {
    transform_taps(points, point_stride, taps, length, 4);
  } else {
    transform_taps(points, point_stride, taps, length, 5);
  }
}

void GANN_VARIANT(gann_points_to_taps)(real *taps, const real *points, int64_t point_stride,
                                       int64_t length, int64_t kernel_size) {
  if (kernel_size == 3) {
    transform_points(taps, points, point_stride, length, 3);
  } else if (kernel_size == 4) {
    transform_points(taps, points, point_stride, length, 4);
  } else {
    transform_points(taps, points, point_stride, length, 5);
  }
}

typedef enum step { READ_INPUT, ADD_TO_INPUT, WRITE_OUTPUT, READ_OUTPUT } step;

// One tile's square of an image, and what a step needs to move one vector of channels through it.
typedef struct square {
  real *image;
  int64_t row_step, column_step, point_step;
  unsigned rows, columns; // a bit for each that lies inside the image
  real slope;
  const real *bias;
  output_gradient gradient;
} square;

GANN_INLINE bool has(unsigned bits, int index) { return bits >> index & 1; }

GANN_INLINE void read_square(const square *s, int64_t at, real *points, int64_t count) {
  vec half[SPAN][SPAN], line[SPAN], p[SPAN];
  for (int i = 0; i < SPAN; i++, at += s->row_step) {
    unsigned inside = has(s->rows, i) ? s->columns : 0;
    GANN_UNROLL for (int j = 0; j < SPAN; j++) {
      line[j] =
          has(inside, j) ? vec_load_up_to(s->image + at + j * s->column_step, count) : (vec){0};
    }
    cells_to_points(half[i], line);
  }
  for (int j = 0; j < SPAN; j++, points += s->point_step) {
    GANN_UNROLL for (int i = 0; i < SPAN; i++) line[i] = half[i][j];
    cells_to_points(p, line);
    GANN_UNROLL for (int64_t i = 0; i < SPAN; i++)
        vec_store(points + i * SPAN * s->point_step, p[i]);
  }
}

GANN_INLINE void add_square(const square *s, int64_t at, const real *points, int64_t count) {
  vec half[SPAN][SPAN], line[SPAN], p[SPAN];
  for (int j = 0; j < SPAN; j++, points += s->point_step) {
    GANN_UNROLL for (int64_t i = 0; i < SPAN; i++) p[i] =
        vec_load(points + i * SPAN * s->point_step);
    points_to_cells(half[j], p);
  }
  for (int i = 0; i < SPAN; i++, at += s->row_step) {
    if (!has(s->rows, i)) continue;
    GANN_UNROLL for (int j = 0; j < SPAN; j++) p[j] = half[j][i];
    points_to_cells(line, p);
    // All loads come first: one that follows a masked store beside it waits for that store.
    GANN_UNROLL for (int j = 0; j < SPAN; j++) {
      if (has(s->columns, j)) line[j] += vec_load_up_to(s->image + at + j * s->column_step, count);
    }
    GANN_UNROLL for (int j = 0; j < SPAN; j++) {
      if (has(s->columns, j)) vec_store_up_to(s->image + at + j * s->column_step, line[j], count);
    }
  }
}

GANN_INLINE void write_square(const square *s, int64_t at, const real *points, int64_t filter,
                              int64_t count, int size) {
  vec half[SPAN][SPAN], line[SPAN], p[SPAN];
  vec bias = s->bias ? vec_load_up_to(s->bias + filter, count) : (vec){0};
  for (int j = 0; j < SPAN; j++, points += s->point_step) {
    GANN_UNROLL for (int64_t i = 0; i < SPAN; i++) p[i] =
        vec_load(points + i * SPAN * s->point_step);
    moments(line, p, size);
    GANN_UNROLL for (int i = 0; i < size; i++) half[i][j] = line[i];
  }
  for (int i = 0; i < size && has(s->rows, i); i++, at += s->row_step) {
    moments(line, half[i], size);
    GANN_UNROLL for (int j = 0; j < size; j++) {
      if (!has(s->columns, j)) break;
      vec_store_up_to(s->image + at + j * s->column_step, activate(line[j] + bias, s->slope),
                      count);
    }
  }
}

GANN_INLINE void read_gradient_square(const square *s, int64_t at, real *points, real *bias_sums,
                                      int64_t count, int size) {
  vec half[SPAN][SPAN], line[SPAN], p[SPAN], total = {0};
  for (int i = 0; i < size; i++, at += s->row_step) {
    unsigned inside = has(s->rows, i) ? s->columns : 0;
    vec sum = {0};
    GANN_UNROLL for (int j = 0; j < size; j++) {
      line[j] = has(inside, j)
                    ? load_gradient(&s->gradient, at + j * s->column_step, count, s->slope)
                    : (vec){0};
      sum += line[j];
    }
    total += sum;
    evaluate(half[i], line, size);
  }
  vec_add_to(bias_sums, total, LANES);
  for (int j = 0; j < SPAN; j++, points += s->point_step) {
    GANN_UNROLL for (int i = 0; i < size; i++) line[i] = half[i][j];
    evaluate(p, line, size);
    GANN_UNROLL for (int64_t i = 0; i < SPAN; i++)
        vec_store(points + i * SPAN * s->point_step, p[i]);
  }
}

// Runs a step on `count` channels of a square. The first is the blade's channel number `channel`.
GANN_INLINE void move_square(const square *s, step kind, int size, int64_t at, real *points,
                             real *bias_sums, int64_t channel, int64_t count) {
  switch (kind) {
  case READ_INPUT: read_square(s, at + channel, points, count); break;
  case ADD_TO_INPUT: add_square(s, at + channel, points, count); break;
  case WRITE_OUTPUT: write_square(s, at + channel, points, channel, count, size); break;
  case READ_OUTPUT: read_gradient_square(s, at + channel, points, bias_sums, count, size);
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

static void place_squares(square_place *out, const gann_plan *plan, gann_span tiles, bool input,
                          gann_span lines) {
  const gann_conv_axis *rows = &plan->conv->rows, *columns = &plan->conv->columns;
  int64_t height = input ? rows->input : rows->output;
  int64_t width = input ? columns->input : columns->output;
  int64_t cell = plan->conv->groups * (input ? plan->x.width : plan->y.width);
  int size = input ? SPAN : (int)plan->tile_size;
  gann_tile_place place = gann_place_of(plan, tiles.first);
  for (int64_t t = tiles.first; t < tiles.end; t++, gann_next_place(plan, &place)) {
    int64_t top = place.image * height;
    int64_t line = top + gann_tile_origin(plan, rows, place.row) - (input ? rows->padding : 0);
    int64_t column = gann_tile_origin(plan, columns, place.column) - (input ? columns->padding : 0);
    gann_span bounds = {gann_max(lines.first, top), gann_min(lines.end, top + height)};
    *out++ = (square_place){(line * width + column) * cell,
                            bits_inside(line, rows->dilation, size, bounds),
                            bits_inside(column, columns->dilation, size, (gann_span){0, width})};
  }
}

// Runs a step over some tiles, a blade at a time so that an image is walked along its lines. The
// squares are `size` cells a side.
GANN_INLINE void move_tiles(const gann_plan *plan, real *rows, gann_span tiles, square s, step kind,
                            int size, gann_span lines) {
  enum { BATCH = 48 };
  const gann_convolution *conv = plan->conv;
  bool input = kind == READ_INPUT || kind == ADD_TO_INPUT;
  const gann_plan_side side = input ? plan->x : plan->y;
  int64_t groups = conv->groups, cell = groups * side.width;
  int64_t line = (input ? conv->columns.input : conv->columns.output) * cell;
  int64_t blade_size = conv->batch * (input ? conv->rows.input : conv->rows.output) * line;
  const real *bias = s.bias;
  s.row_step = conv->rows.dilation * line;
  s.column_step = conv->columns.dilation * cell;
  s.point_step = groups * side.slot_stride;

  for (int64_t first = tiles.first; first < tiles.end; first += BATCH) {
    square_place places[BATCH];
    int64_t count = gann_min(BATCH, tiles.end - first);
    place_squares(places, plan, (gann_span){first, first + count}, input, lines);
    for (int64_t n = 0; n < (input ? conv->x_blades : conv->y_blades) * groups; n++) {
      int64_t blade = n / groups, group = n % groups;
      real *points = rows + group * side.slot_stride + blade * side.blade_stride +
                     (first - tiles.first) * side.tile_stride;
      real *sums = kind == READ_OUTPUT ? s.gradient.bias_sums + n * side.pitch : points;
      s.bias = bias ? bias + n * side.width : NULL;
      for (int64_t t = 0; t < count; t++, points += side.tile_stride) {
        int64_t at = blade * blade_size + group * side.width + places[t].offset, c = 0;
        s.rows = places[t].rows;
        s.columns = places[t].columns;
        for (; c + LANES <= side.width; c += LANES) {
          move_square(&s, kind, size, at, points + c, sums + c, c, LANES);
        }
        if (c < side.width)
          move_square(&s, kind, size, at, points + c, sums + c, c, side.width - c);
      }
    }
  }
}

static const gann_span EVERY_LINE = {0, INT64_MAX};

static void read_input(const gann_plan *plan, real *rows, gann_span tiles, const real *x) {
  move_tiles(plan, rows, tiles, (square){.image = (real *)x}, READ_INPUT, SPAN, EVERY_LINE);
}

static void add_to_input(const gann_plan *plan, real *grad_x, gann_span lines, const real *rows,
                         gann_span tiles) {
  move_tiles(plan, (real *)rows, tiles, (square){.image = grad_x}, ADD_TO_INPUT, SPAN, lines);
}

GANN_INLINE void move_output(const gann_plan *plan, real *rows, gann_span tiles, square s,
                             step kind) {
  s.slope = (real)plan->conv->slope;
  if (plan->tile_size == 4) {
    move_tiles(plan, rows, tiles, s, kind, 4, EVERY_LINE);
  } else if (plan->tile_size == 3) {
    move_tiles(plan, rows, tiles, s, kind, 3, EVERY_LINE);
  } else {
    move_tiles(plan, rows, tiles, s, kind, 2, EVERY_LINE);
  }
}

static void write_output(const gann_plan *plan, real *y, const real *rows, gann_span tiles,
                         const real *bias_or_null) {
  move_output(plan, (real *)rows, tiles, (square){.image = y, .bias = bias_or_null}, WRITE_OUTPUT);
}

static void read_output(const gann_plan *plan, real *rows, gann_span tiles,
                        const output_gradient *from) {
  move_output(plan, rows, tiles, (square){.gradient = *from}, READ_OUTPUT);
}

// Along an axis of x, point 0 sums the even cells and point 5 the odd ones. Point 3 sums all of
// y's.
const tiling GANN_VARIANT(gann_winograd_tiling) = {
    read_input,
    add_to_input,
    write_output,
    read_output,
    {[GANN_ROLE_X] = {4, {0, 5, 5 * SPAN, 5 * SPAN + 5}}, [GANN_ROLE_Y] = {1, {3 * SPAN + 3}}}};
