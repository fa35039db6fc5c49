// The tuned passes of batch normalisation and whitening; norm_sweep.h lays out their work. The
// rectifier's mask is recomputed from x, which is cheaper than reading the result back.
#include "cpu/layers/norm_sweep.h"
#include "cpu/tensor/loops.h"

// Sums run in the data's precision over this many periods, and then go into double totals.
enum { BLOCK_PERIODS = 64 };

enum { RUN_BYTES = 2048 };

#define UNROLLED _Pragma("GCC unroll 8")

// UNRECTIFY correlates too, but first takes the gradient through the last rectifier into `out`.
typedef enum pass { MEASURE, APPLY, CORRELATE, UNRECTIFY, PROPAGATE } pass;

// One vector of each coupled blade: where it lies, and its column's terms and sums.
typedef struct site {
  int n;
  int64_t at, lanes;
  const vec *terms;
  vec *sums;
} site;

GANN_INLINE vec blade_of(const real *data, const piece *p, site s, int blade) {
  const real *from = data + blade * p->plane + s.at;
  __builtin_prefetch(from + (s.n > 2 ? 512 : 2048) / sizeof(real), 0, 2);
  return vec_load_up_to(from, s.lanes);
}

// Blade i of the result, before the rectifier.
GANN_INLINE vec mapped(const vec *terms, const vec *centred, int n, int i) {
  vec y = terms[shift_term(n) + i];
  UNROLLED for (int j = 0; j < n; j++) y += terms[map_term(n) + i * n + j] * centred[j];
  return y;
}

GANN_INLINE void add_sums(site s, int i, vec v, const vec *centred, int count) {
  s.sums[i] += v;
  UNROLLED for (int j = 0; j < count; j++) s.sums[s.n + i * s.n + j] += v * centred[j];
}

GANN_INLINE void visit_site(pass kind, const piece *p, site s, vec *centred, vec *grad) {
  int n = s.n;
  UNROLLED for (int i = 0; i < n; i++) {
    centred[i] = blade_of(p->x, p, s, i) - s.terms[i];
    if (s.lanes < LANES) centred[i] = vec_select(vec_first_lanes(s.lanes), centred[i], (vec){0});
  }
  UNROLLED for (int i = 0; i < n; i++) {
    if (kind == MEASURE) {
      add_sums(s, i, centred[i], centred, i + 1);
    } else if (kind == APPLY) {
      vec y = mapped(s.terms, centred, n, i);
      if (p->slope != 1) y = vec_rectify(y, y, p->slope);
      if (p->residual) y += blade_of(p->residual, p, s, i);
      if (p->last_slope != 1) y = vec_rectify(y, y, p->last_slope);
      vec_store_up_to(p->out + i * p->plane + s.at, y, s.lanes);
    } else {
      grad[i] = blade_of(p->grad, p, s, i);
      if (kind == UNRECTIFY) {
        grad[i] = vec_rectify(blade_of(p->output, p, s, i), grad[i], p->last_slope);
        vec_store_up_to(p->out + i * p->plane + s.at, grad[i], s.lanes);
      }
      if (p->slope != 1) grad[i] = vec_rectify(mapped(s.terms, centred, n, i), grad[i], p->slope);
      if (kind != PROPAGATE) add_sums(s, i, grad[i], centred, n);
    }
  }
  if (kind != PROPAGATE) return;
  UNROLLED for (int i = 0; i < n; i++) {
    vec direct = s.terms[drift_term(n) + i], through_moments = {0};
    UNROLLED for (int j = 0; j < n; j++) {
      direct += s.terms[map_term(n) + j * n + i] * grad[j];
      through_moments += s.terms[feedback_term(n) + i * n + j] * centred[j];
    }
    vec_store_up_to(p->out + i * p->plane + s.at, direct + through_moments, s.lanes);
  }
}

// Any number of blades and lanes.
__attribute__((noinline)) static void visit_any_site(pass kind, const piece *p, site s) {
  vec centred[GANN_MAX_BLADES], grad[GANN_MAX_BLADES];
  visit_site(kind, p, s, centred, grad);
}

// Visits the elements from `at`, where a pixel starts, up to `end`. A constant n up to 8 keeps a
// site's blades in registers; 0 stands for any other.
GANN_INLINE void stream(pass kind, int n, const piece *shared, int64_t at, int64_t end) {
  const piece p = *shared;
  int blades = n ? n : p.data->n;
  const vec *last_terms = p.table + (p.columns - 1) * table_terms(blades);
  site s = {blades, at, LANES, p.table, p.sums};
  for (; s.at + LANES <= end; s.at += LANES) {
    vec centred[8], grad[8];
    if (n)
      visit_site(kind, &p, s, centred, grad);
    else
      visit_any_site(kind, shared, s);
    bool wraps = s.terms == last_terms;
    s.terms = wraps ? p.table : s.terms + table_terms(blades);
    s.sums = wraps ? p.sums : s.sums + sum_terms(blades);
  }
  s.lanes = end - s.at;
  if (s.lanes > 0) visit_any_site(kind, shared, s);
}

GANN_INLINE void stream_for_blades(pass kind, const piece *p, int64_t at, int64_t end) {
  switch (p->data->n) {
  case 1: stream(kind, 1, p, at, end); break;
  case 2: stream(kind, 2, p, at, end); break;
  case 4: stream(kind, 4, p, at, end); break;
  case 8: stream(kind, 8, p, at, end); break;
  default: stream(kind, 0, p, at, end);
  }
}

// Elements in a block, which is summed in the data's precision.
static int64_t block_size(const piece *p) { return BLOCK_PERIODS * p->columns * LANES; }

// Elements that a function's loop takes at a time. They are so few that the prefetches for the next
// ones run while it computes.
static int64_t run_size(const piece *p) {
  return gann_round_up(RUN_BYTES / GANN_VECTOR_BYTES, p->columns) * LANES;
}

__attribute__((noinline)) static void apply_run(const piece *p, int64_t at, int64_t end) {
  stream_for_blades(APPLY, p, at, end);
}

// Runs one of the function's loops on a run of each blade.
static void run_loop(gann_visitor *loop, const piece *p, const real *first, const real *second,
                     int64_t at, int64_t end) {
  for (int64_t start = at; start < at + p->data->n * p->plane; start += p->plane) {
    gann_run run = {.data = {p->out + start, (real *)first + start, (real *)second + start},
                    .step = {1, 1, 1},
                    .count = end - at};
    prefetch_run(p->out + start + run.count, run.count);
    if (first != p->out) prefetch_run(first + start + run.count, run.count);
    loop(&run, (void *)p->data->call->function);
  }
}

// Writes the gradient before the function to `out`, and correlates that. The function's argument,
// if needed, is computed again.
static void undo_function(const piece *p, int64_t first, int64_t stop) {
  piece summed = *p;
  summed.grad = p->out;
  for (int64_t at = first, size = run_size(p); at < stop; at += size) {
    int64_t end = gann_min(at + size, stop);
    if (!p->output) apply_run(p, at, end);
    run_loop(GANN_VARIANT(gann_unary_loops).gradient, p, p->grad, p->output ? p->output : p->out,
             at, end);
    stream_for_blades(CORRELATE, &summed, at, end);
  }
}

GANN_INLINE void sum_pixels(pass kind, const piece *p, int64_t first, int64_t end) {
  int64_t count = p->columns * sum_terms(p->data->n), stop = end * p->data->channels;
  for (int64_t at = first * p->data->channels; at < stop; at += block_size(p)) {
    int64_t block_end = gann_min(at + block_size(p), stop);
    memset(p->sums, 0, sizeof(vec) * (size_t)count);
    if (kind == CORRELATE && p->data->call->function)
      undo_function(p, at, block_end);
    else
      stream_for_blades(kind, p, at, block_end);
    for (int64_t i = 0; i < count; i++) p->totals[i] += __builtin_convertvector(p->sums[i], wide);
  }
}

static void measure_pixels(const piece *p, int64_t first, int64_t end) {
  sum_pixels(MEASURE, p, first, end);
}

static void measure_piece(const piece *p) { measure_pixels(p, p->first, p->end); }

// A rectifier runs in registers, and any other function on each run.
static bool take_rectifier(piece *p) {
  const gann_unary_function *f = p->data->call->function;
  if (f && f->op == GANN_RECTIFY) p->last_slope = (real)f->alpha;
  return f && f->op == GANN_RECTIFY;
}

static void correlate_piece(const piece *given) {
  piece p = *given;
  if (p.output && take_rectifier(&p))
    sum_pixels(UNRECTIFY, &p, p.first, p.end);
  else
    sum_pixels(CORRELATE, &p, p.first, p.end);
}

static void apply_piece(const piece *given) {
  piece p = *given;
  int64_t at = p.first * p.data->channels, stop = p.end * p.data->channels;
  if (!p.data->call->function || take_rectifier(&p)) return apply_run(&p, at, stop);
  for (int64_t size = run_size(&p); at < stop; at += size) {
    int64_t end = gann_min(at + size, stop);
    apply_run(&p, at, end);
    run_loop(GANN_VARIANT(gann_unary_loops).value, &p, p.out, p.out, at, end);
  }
}

static void propagate_piece(const piece *p) {
  stream_for_blades(PROPAGATE, p, p->first * p->data->channels, p->end * p->data->channels);
}

// Fused max pooling. The result rises with x where the map is positive and falls where it is
// negative, so each window's winner can be picked in the pass that takes the statistics. After
// that only the input's gradient needs the other pixels.

typedef struct windows {
  int64_t height, width; // of one window
  int64_t down, across;  // how many fit an image
  int64_t image_height, image_width, channels;
  int64_t ahead; // the prefetch distance
} windows;

static windows windows_of(const gann_norm_call *call) {
  const int64_t *image = call->x->shape.sizes, *pooled = call->picked->shape.sizes;
  return (windows){call->pool_height, call->pool_width,
                   pooled[1],         pooled[2],
                   image[1],          image[2],
                   image[3],          prefetch_distance(call->pool_height * image[2] * image[3])};
}

// The strip's first pixel in its blade. An image's last strip includes the rows that are left over.
static int64_t strip_start(windows w, int64_t strip) {
  return (strip / w.down * w.image_height + strip % w.down * w.height) * w.image_width;
}

static real *picked_strip(const piece *p, windows w, int64_t strip) {
  return group_start(p->data->call->picked, p->data, p->group) + strip * w.across * w.channels;
}

// The largest of x, or where the map is negative of -x. With a map of 0, all tie and the first
// wins.
GANN_INLINE vec pick_window(const real *x, vec map, windows w, int64_t lanes) {
  vec_mask flip = (map < 0) & (vec_mask)vec_splat(-0.0F), any_nan = {0};
  vec first = vec_load_up_to(x, lanes), best = (vec)((vec_mask)first ^ flip);
  for (int64_t row = 0; row < w.height; row++)
    for (int64_t column = 0; column < w.width; column++) {
      const real *pixel = x + (row * w.image_width + column) * w.channels;
      __builtin_prefetch(pixel + w.ahead);
      vec value = vec_load_up_to(pixel, lanes);
      best = vec_max((vec)((vec_mask)value ^ flip), best);
      any_nan |= vec_is_nan(value);
    }
  best = vec_select(map == 0, first, (vec)((vec_mask)best ^ flip));
  return vec_select(any_nan, vec_splat(NAN), best);
}

// The strip's windows from `first` up to `end`.
GANN_INLINE void pick_windows(const piece *p, windows w, int64_t strip, int64_t first, int64_t end,
                              int64_t lanes) {
  const real *x = p->x + strip_start(w, strip) * w.channels;
  real *picked = picked_strip(p, w, strip);
  for (int64_t v = 0; v < vectors_per_pixel(w.channels); v++) {
    int64_t c = first_channel_of(v, w.channels);
    vec map = p->pixel_table[v * table_terms(1) + map_term(1)];
    for (int64_t at = first * w.channels; at < end * w.channels; at += w.channels)
      vec_store_up_to(picked + at + c, pick_window(x + at * w.width + c, map, w, lanes), lanes);
  }
}

static void pick_strip(const piece *p, windows w, int64_t strip) {
  int64_t whole = pixels_with_room(w.across, w.channels);
  if (w.height == 2 && w.width == 2)
    pick_windows(p, w, strip, 0, whole, LANES); // the usual window, unrolled
  else
    pick_windows(p, w, strip, 0, whole, LANES);
  if (whole < w.across) pick_windows(p, w, strip, whole, w.across, w.channels);
}

// A few strips at a time, so that the second reading finds them in cache.
static void measure_and_pick_piece(const piece *p) {
  windows w = windows_of(p->data->call);
  int64_t run =
      gann_max(1, BLOCK_PERIODS * p->columns * LANES / (w.height * w.image_width * w.channels));
  for (int64_t first = p->first; first < p->end; first += run) {
    int64_t end = gann_min(first + run, p->end);
    for (int64_t strip = first; strip < end; strip++) pick_strip(p, w, strip);
    if (p->data->call->options.training)
      measure_pixels(p, strip_start(w, first), strip_start(w, end));
  }
}

// Where a row of windows starts, in the tensors that the input's gradient involves. Pixels in no
// window count as windows of one, with no `picked`.
typedef struct window_row {
  real *out;
  const real *x, *picked, *grad;
} window_row;

// A window's gradient goes to its first pixel that has the winner's bits.
GANN_INLINE void propagate_windows(const piece *p, windows w, window_row r, int64_t first,
                                   int64_t end, int64_t lanes) {
  real slope = p->slope;
  for (int64_t v = 0; v < vectors_per_pixel(w.channels); v++) {
    const vec *terms = p->pixel_table + v * table_terms(1);
    vec centre = terms[0], drift = terms[drift_term(1)], feedback = terms[feedback_term(1)];
    int64_t c = first_channel_of(v, w.channels);
    for (int64_t window = first * w.channels; window < end * w.channels; window += w.channels) {
      vec winner = {0};
      vec_mask unclaimed = {0};
      if (r.picked) {
        winner = vec_load_up_to(r.picked + window + c, lanes);
        vec centred = winner - centre, g = vec_load_up_to(r.grad + window + c, lanes);
        g = vec_rectify(mapped(terms, &centred, 1, 0), g, slope);
        unclaimed = (vec_mask)(terms[map_term(1)] * g);
      }
      for (int64_t row = 0; row < w.height; row++)
        for (int64_t column = 0; column < w.width; column++) {
          int64_t at = window * w.width + (row * w.image_width + column) * w.channels + c;
          __builtin_prefetch(r.x + at + w.ahead);
          __builtin_prefetch(r.out + at + w.ahead, 1);
          vec value = vec_load_up_to(r.x + at, lanes);
          vec_mask claimed = ((vec_mask)value == (vec_mask)winner) & unclaimed;
          unclaimed ^= claimed;
          vec_store_up_to(r.out + at, (vec)claimed + (feedback * (value - centre) + drift), lanes);
        }
    }
  }
}

static void propagate_row(const piece *p, windows w, window_row r) {
  int64_t whole = pixels_with_room(w.across, w.channels);
  if (w.height == 2 && w.width == 2 && r.picked)
    propagate_windows(p, w, r, 0, whole, LANES); // the usual window, unrolled
  else
    propagate_windows(p, w, r, 0, whole, LANES);
  if (whole < w.across) propagate_windows(p, w, r, whole, w.across, w.channels);
}

static void propagate_leftovers(const piece *p, windows w, int64_t first, int64_t end) {
  if (first == end) return;
  w.height = w.width = 1;
  w.across = end - first;
  propagate_row(p, w,
                (window_row){.out = p->out + first * w.channels, .x = p->x + first * w.channels});
}

static void propagate_strip(const piece *p, windows w, int64_t strip) {
  int64_t start = strip_start(w, strip);
  propagate_row(p, w,
                (window_row){p->out + start * w.channels, p->x + start * w.channels,
                             picked_strip(p, w, strip), p->grad + strip * w.across * w.channels});
  for (int64_t row = 0; row < w.height; row++, start += w.image_width)
    propagate_leftovers(p, w, start + w.across * w.width, start + w.image_width);
  propagate_leftovers(p, w, start, strip_start(w, strip + 1));
}

static void propagate_pooled_piece(const piece *p) {
  windows w = windows_of(p->data->call);
  for (int64_t strip = p->first; strip < p->end; strip++) propagate_strip(p, w, strip);
}

static gann_status measure(const gann_norm_data *data) {
  bool pooled = data->call->picked;
  return run_sweep(data, (sweep){.work = pooled ? measure_and_pick_piece : measure_piece,
                                 .by_strips = pooled,
                                 .takes_sums = true});
}

static gann_status apply(const gann_tensor *out, const gann_norm_data *data) {
  return run_sweep(data, (sweep){.work = apply_piece, .out = out});
}

static gann_status correlate(const gann_norm_data *data, const gann_tensor *grad) {
  return run_sweep(data, (sweep){.work = correlate_piece,
                                 .out = data->call->grad_sum,
                                 .grad = grad,
                                 .takes_sums = true});
}

static gann_status propagate(const gann_tensor *grad_x, const gann_norm_data *data,
                             const gann_tensor *grad) {
  bool pooled = data->call->picked;
  return run_sweep(data, (sweep){.work = pooled ? propagate_pooled_piece : propagate_piece,
                                 .out = grad_x,
                                 .grad = grad,
                                 .by_strips = pooled});
}

const gann_norm_passes GANN_VARIANT(gann_norm_passes) = {measure, apply, correlate, propagate};
