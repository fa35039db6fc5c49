// The tiling for any convolution: a tile is one output cell, and its row on x's side is the
// window that the cell sees, as (taps, inputs).
#include "cpu/linear/engine.h"

// Where one tile's window lies in the real blade of x.
typedef struct window {
  int64_t offset; // of its first tap, which may be outside the image
  gann_span rows, columns;
} window;

GANN_INLINE window find_window(const gann_convolution *conv, gann_tile_place place,
                               gann_span lines) {
  const gann_conv_axis *rows = &conv->rows, *columns = &conv->columns;
  int64_t first_line = place.image * rows->input;
  int64_t line = first_line + place.row * rows->stride - rows->padding;
  int64_t column = place.column * columns->stride - columns->padding;
  gann_span bounds = {gann_max(lines.first, first_line),
                      gann_min(lines.end, first_line + rows->input)};
  return (window){
      (line * columns->input + column) * conv->groups * conv->inputs,
      gann_clip(line, rows->dilation, rows->taps, bounds),
      gann_clip(column, columns->dilation, columns->taps, (gann_span){0, columns->input})};
}

// Copies a run of an image to a row, in whole vectors, or adds it back.
GANN_INLINE void move_run(real *row, real *image, int64_t length, bool to_image) {
  int64_t i = 0;
  for (; i + LANES <= length; i += LANES) {
    if (to_image) {
      vec_add_to(image + i, vec_load(row + i), LANES);
    } else {
      vec_store(row + i, vec_load(image + i));
      GANN_OPAQUE(i);
    }
  }
  if (i == length) return;
  if (to_image) {
    vec_add_to(image + i, vec_load(row + i), length - i);
  } else {
    vec_store(row + i, vec_load_up_to(image + i, length - i));
  }
}

GANN_INLINE void move_windows(const gann_plan *plan, real *rows, gann_span tiles, real *x,
                              gann_span lines, bool to_image) {
  const gann_convolution conv = *plan->conv;
  const gann_plan_side side = plan->x;
  int64_t cell = conv.groups * conv.inputs, line = conv.columns.input * cell;
  int64_t blade_size = conv.batch * conv.rows.input * line;
  int64_t tap_step = conv.columns.dilation * cell, row_step = conv.rows.dilation * line;
  int64_t taps_across = conv.columns.taps * conv.inputs;
  bool adjacent = tap_step == conv.inputs; // a row of taps is then a single run

  gann_tile_place place = gann_place_of(plan, tiles.first);
  for (int64_t t = 0; t < tiles.end - tiles.first; t++, gann_next_place(plan, &place)) {
    window w = find_window(&conv, place, lines);
    int64_t across = w.columns.end - w.columns.first;
    int64_t runs = adjacent ? 1 : across, length = (adjacent ? across : 1) * conv.inputs;
    bool clipped = (w.rows.end - w.rows.first) * across * conv.inputs < side.width;
    int64_t first_cell = w.offset + w.rows.first * row_step + w.columns.first * tap_step;
    int64_t first_tap = w.rows.first * taps_across + w.columns.first * conv.inputs;

    for (int64_t blade = 0; blade < conv.x_blades; blade++) {
      for (int64_t group = 0; group < conv.groups; group++) {
        real *row =
            rows + group * side.slot_stride + blade * side.blade_stride + t * side.tile_stride;
        if (clipped && !to_image) memset(row, 0, side.pitch * sizeof(real));
        row += first_tap;
        int64_t at = blade * blade_size + group * conv.inputs + first_cell;
        for (int64_t i = w.rows.first; i < w.rows.end; i++, row += taps_across, at += row_step) {
          for (int64_t j = 0; j < runs; j++) {
            move_run(row + j * conv.inputs, x + at + j * tap_step, length, to_image);
          }
        }
      }
    }
  }
}

static void read_input(const gann_plan *plan, real *rows, gann_span tiles, const real *x) {
  move_windows(plan, rows, tiles, (real *)x, (gann_span){0, INT64_MAX}, false);
}

static void add_to_input(const gann_plan *plan, real *grad_x, gann_span lines, const real *rows,
                         gann_span tiles) {
  move_windows(plan, (real *)rows, tiles, grad_x, lines, true);
}

static void write_output(const gann_plan *plan, real *y, const real *rows, gann_span tiles,
                         const real *bias_or_null) {
  const gann_convolution *conv = plan->conv;
  int64_t outputs = conv->outputs, cell = conv->groups * outputs, stride = plan->y.tile_stride;
  real slope = (real)conv->slope;
  for (int64_t blade = 0; blade < conv->y_blades; blade++) {
    for (int64_t group = 0; group < conv->groups; group++) {
      const real *row = rows + group * plan->y.slot_stride + blade * plan->y.blade_stride;
      const real *bias = bias_or_null ? bias_or_null + blade * cell + group * outputs : NULL;
      real *to = y + (blade * plan->tiles + tiles.first) * cell + group * outputs;
      for (int64_t t = tiles.first; t < tiles.end; t++, row += stride, to += cell) {
        for (int64_t o = 0; o < outputs; o += LANES) {
          vec v = vec_load(row + o);
          if (bias) v += vec_load_up_to(bias + o, outputs - o);
          vec_store_up_to(to + o, activate(v, slope), outputs - o);
        }
      }
    }
  }
}

static void read_output(const gann_plan *plan, real *rows, gann_span tiles,
                        const output_gradient *from) {
  const gann_convolution *conv = plan->conv;
  const output_gradient source = *from;
  int64_t outputs = conv->outputs, cell = conv->groups * outputs, stride = plan->y.tile_stride;
  real slope = (real)conv->slope;
  for (int64_t blade = 0; blade < conv->y_blades; blade++) {
    for (int64_t group = 0; group < conv->groups; group++) {
      real *row = rows + group * plan->y.slot_stride + blade * plan->y.blade_stride;
      real *sums = source.bias_sums + (blade * conv->groups + group) * plan->y.pitch;
      int64_t at = (blade * plan->tiles + tiles.first) * cell + group * outputs;
      for (int64_t t = tiles.first; t < tiles.end; t++, row += stride, at += cell) {
        for (int64_t o = 0; o < outputs; o += LANES) {
          vec grad = load_gradient(&source, at + o, outputs - o, slope);
          vec_store(row + o, grad);
          vec_add_to(sums + o, grad, LANES);
        }
      }
    }
  }
}

const tiling GANN_VARIANT(gann_window_tiling) = {read_input, add_to_input, write_output,
                                                 read_output};
