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

// The same run of taps in several windows.
typedef struct runs {
  int64_t count, length;
  int64_t row_step, image_step; // from one window to the next
} runs;

// Copies in whole vectors, with zeros after the run.
GANN_INLINE void copy_runs(real *row, const real *image, runs r) {
  int64_t whole = r.length / LANES * LANES;
  for (int64_t t = 0; t < r.count; t++, row += r.row_step, image += r.image_step) {
    for (int64_t i = 0; i < whole; i += LANES) {
      vec_store(row + i, vec_load(image + i));
      GANN_OPAQUE(i);
    }
    if (whole < r.length) vec_store(row + whole, vec_load_up_to(image + whole, r.length % LANES));
  }
}

// Neighbouring windows overlap, and a masked store would hold up the next one's load.
GANN_INLINE void add_runs(const real *row, real *image, runs r) {
  int64_t whole = r.length / LANES * LANES;
  for (int64_t t = 0; whole > 0 && t < r.count; t++) {
    for (int64_t i = 0; i < whole; i += LANES) {
      vec_add_to(image + t * r.image_step + i, vec_load(row + t * r.row_step + i), LANES);
    }
  }
  for (int64_t i = whole; i < r.length; i++) {
    for (int64_t t = 0; t < r.count; t++) image[t * r.image_step + i] += row[t * r.row_step + i];
  }
}

// How many tiles from `place` on have windows that are clipped alike and evenly spaced: those
// inside a line of the image, or all if each is an image of one line.
static runs find_stretch(const gann_plan *plan, gann_tile_place place, window w, gann_span lines) {
  const gann_conv_axis *columns = &plan->conv->columns;
  int64_t cell = plan->conv->groups * plan->conv->inputs;
  runs r = {1, 0, plan->x.tile_stride, columns->stride * cell};
  if (plan->tiles == plan->conv->batch && plan->conv->rows.input == 1) {
    if (w.rows.first < w.rows.end) r.count = lines.end - place.image;
    r.image_step = columns->input * cell;
  } else if (w.columns.end - w.columns.first == columns->taps) {
    int64_t last_start =
        columns->input - 1 + columns->padding - (columns->taps - 1) * columns->dilation;
    r.count = gann_min(columns->output, last_start / columns->stride + 1) - place.column;
  }
  return r;
}

// Moves the taps of a stretch of windows that lie inside one blade and group of the image.
GANN_INLINE void move_stretch(const gann_convolution *conv, real *rows, real *x, window w, runs r,
                              bool to_image) {
  int64_t cell = conv->groups * conv->inputs, tap_step = conv->columns.dilation * cell;
  int64_t line_step = conv->rows.dilation * conv->columns.input * cell;
  int64_t run_taps = tap_step == conv->inputs ? w.columns.end - w.columns.first : 1;
  r.length = run_taps * conv->inputs;
  for (int64_t i = w.rows.first; i < w.rows.end; i++) {
    for (int64_t j = w.columns.first; j < w.columns.end; j += run_taps) {
      real *row = rows + (i * conv->columns.taps + j) * conv->inputs;
      real *image = x + (w.offset + i * line_step + j * tap_step);
      if (to_image) {
        add_runs(row, image, r);
      } else {
        copy_runs(row, image, r);
      }
    }
  }
}

GANN_INLINE void move_windows(const gann_plan *plan, real *rows, gann_span tiles, real *x,
                              gann_span lines, bool to_image) {
  const gann_convolution conv = *plan->conv;
  const gann_plan_side side = plan->x;
  int64_t blade_size =
      conv.batch * conv.rows.input * conv.columns.input * conv.groups * conv.inputs;
  for (int64_t first = tiles.first; first < tiles.end;) {
    gann_tile_place place = gann_place_of(plan, first);
    window w = find_window(&conv, place, lines);
    runs r = find_stretch(plan, place, w, lines);
    r.count = gann_min(r.count, tiles.end - first);
    int64_t taps = (w.rows.end - w.rows.first) * (w.columns.end - w.columns.first);
    for (int64_t blade = 0; blade < conv.x_blades; blade++) {
      for (int64_t group = 0; group < conv.groups; group++) {
        real *start = rows + group * side.slot_stride + blade * side.blade_stride;
        if (!to_image && taps * conv.inputs < side.width) {
          memset(start, 0, r.count * side.tile_stride * sizeof(real));
        }
        move_stretch(&conv, start, x + blade * blade_size + group * conv.inputs, w, r, to_image);
      }
    }
    first += r.count;
    rows += r.count * side.tile_stride;
  }
}

static magnitude peak_of(const gann_plan *plan, gann_role role, const real *rows, gann_span tiles) {
  const gann_plan_side *side = role == GANN_ROLE_X ? &plan->x : &plan->y;
  magnitude peak = 0;
  for (int64_t slot = 0; plan->shortcuts && slot < plan->slots; slot++) {
    for (int64_t blade = 0; blade < plan->roles[role].blades; blade++) {
      const real *first = rows + slot * side->slot_stride + blade * side->blade_stride;
      peak = (magnitude)gann_max(peak, GANN_VARIANT(gann_peak)(first, tiles.end - tiles.first,
                                                               side->tile_stride, side->width));
    }
  }
  return peak;
}

static magnitude read_input(const gann_plan *plan, real *rows, gann_span tiles, const real *x) {
  move_windows(plan, rows, tiles, (real *)x, (gann_span){0, INT64_MAX}, false);
  return peak_of(plan, GANN_ROLE_X, rows, tiles);
}

static void add_to_input(const gann_plan *plan, real *grad_x, gann_span lines, const real *rows,
                         gann_span tiles) {
  move_windows(plan, (real *)rows, tiles, grad_x, lines, true);
}

static void write_output(const gann_plan *plan, real *y, const real *rows, gann_span tiles,
                         const real *bias_or_null) {
  const gann_convolution *conv = plan->conv;
  int64_t outputs = conv->outputs, cell = conv->groups * outputs, stride = plan->y.tile_stride;
  real slope = (real)gann_conv_slope(conv);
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
  GANN_VARIANT(gann_finish_cells)(conv, y, tiles);
}

static magnitude read_output(const gann_plan *plan, real *rows, gann_span tiles,
                             const output_gradient *from) {
  const gann_convolution *conv = plan->conv;
  const output_gradient source = *from;
  int64_t outputs = conv->outputs, cell = conv->groups * outputs, stride = plan->y.tile_stride;
  real slope = (real)gann_conv_slope(conv);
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
  return peak_of(plan, GANN_ROLE_Y, rows, tiles);
}

const tiling GANN_VARIANT(gann_window_tiling) = {read_input, add_to_input, write_output,
                                                 read_output};
