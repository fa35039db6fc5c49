// A real dense layer that skips the zeros of x. Each other element adds a multiple of a row of the
// weights to a row of y. That takes a load for each multiply-add, so the weights are cut into
// panels that stay in the first-level cache while a block of rows goes by.
#include <unistd.h>

#include "cpu/linear/forward.h"
#include "cpu/linear/matrices.h"
#include "cpu/linear/outliers.h"
#include "cpu/linear/packing.h"
#include "cpu/simd/lanes.h"
#include "cpu/tasks.h"

enum {
  MOST_VECTORS = 8, // across a panel, which may also have 4 or 6
  MOST_DEPTH = 64,  // the bits of a mask
  BLOCK_ROWS = 128,
  LEAST_ROWS = 64, // to pay for bringing each panel into the cache
};

typedef struct job {
  const gann_convolution *conv;
  const real *x;
  const real *weights; // (panels, inputs, vectors, LANES)
  real *y;
  ending end;
  uint64_t kept; // all ones if zeros count, since some weight is infinite or NaN
  int64_t depth; // of a panel
  int vectors;
  int64_t tasks;
  bool failed;
} job;

// A bit for each lane that is not zero. NaN is not.
GANN_INLINE uint64_t nonzero_lanes(vec v) {
#if GANN_VECTOR_BYTES == 64 && defined(__AVX512F__)
  return _mm512_cmpneq_ps_mask(v, (vec){0});
#elif defined(VEC_NATIVE)
  return VEC_NATIVE(movemask)((vec)(v != 0));
#else
  uint64_t bits = 0;
  for (int i = 0; i < LANES; i++) bits |= (uint64_t)(v[i] != 0) << i;
  return bits;
#endif
}

GANN_INLINE uint64_t nonzero_elements(const real *x, int64_t count) {
  uint64_t bits = 0;
  GANN_UNROLL for (int i = 0; i < MOST_DEPTH; i += LANES) {
    if (i < count) bits |= nonzero_lanes(vec_load_up_to(x + i, count - i)) << i;
  }
  return bits;
}

// Adds the row of a panel that the lowest bit of `left` names, and clears that bit.
GANN_INLINE void add_lowest(vec *sums, uint64_t *left, const real *x, const real *panel,
                            int vectors) {
  const int64_t k = __builtin_ctzll(*left);
  const real *weights = panel + k * vectors * LANES;
  const vec factor = vec_splat(x[k]);
  GANN_UNROLL for (int64_t v = 0; v < vectors; v++) sums[v] +=
      factor * vec_load(weights + v * LANES);
  *left &= *left - 1;
}

// It takes eight sums to hide their latency, so a narrower panel keeps two sets.
GANN_INLINE void add_rows(vec *sums, uint64_t left, const real *x, const real *panel, int vectors) {
  if (vectors == MOST_VECTORS) {
    while (left) add_lowest(sums, &left, x, panel, vectors);
    return;
  }
  vec others[MOST_VECTORS] = {0};
  while (left) {
    add_lowest(sums, &left, x, panel, vectors);
    if (left) add_lowest(others, &left, x, panel, vectors);
  }
  GANN_UNROLL for (int v = 0; v < vectors; v++) sums[v] += others[v];
}

// Multiplies some rows of x by the panel that starts at `input` and `output`. The sums wait in
// `partial` for the next panel down, and the last writes them to y.
GANN_INLINE void multiply_panel(const job *j, vec *partial, gann_span rows, int64_t input,
                                int64_t output, int64_t depth, int64_t columns, int vectors,
                                bool is_last) {
  const int64_t inputs = j->conv->inputs, outputs = j->conv->outputs;
  const real *panel = j->weights + output * inputs + input * vectors * LANES;
  const real *x = j->x + rows.first * inputs + input;
  const uint64_t kept = j->kept >> (MOST_DEPTH - depth);
  channel_ending ends[MOST_VECTORS];
  for (int64_t v = 0; is_last && v * LANES < columns; v++)
    ends[v] = ending_at(&j->end, 0, output + v * LANES, columns - v * LANES);

  uint64_t next = nonzero_elements(x, depth);
  for (int64_t row = rows.first; row < rows.end; row++, x += inputs, partial += vectors) {
    uint64_t left = next | kept;
    if (row + 1 < rows.end) next = nonzero_elements(x + inputs, depth);
    const int64_t at = row * outputs + output;
    vec sums[MOST_VECTORS];
    GANN_UNROLL for (int v = 0; v < vectors; v++) sums[v] = input > 0 ? partial[v] : (vec){0};
    add_rows(sums, left, x, panel, vectors);
    GANN_UNROLL for (int64_t v = 0; v < vectors; v++) {
      const int64_t lanes = columns - v * LANES, to = at + v * LANES;
      if (!is_last)
        partial[v] = sums[v];
      else if (lanes > 0)
        store_ended(j->y, ends[v], sums[v], to, lanes);
    }
  }
}

GANN_INLINE void multiply_panels(const job *j, vec *partial, gann_span rows, int vectors) {
  const int64_t width = (int64_t)vectors * LANES;
  for (int64_t output = 0; output < j->conv->outputs; output += width) {
    const int64_t columns = gann_min(width, j->conv->outputs - output);
    int64_t input = 0;
    for (; input + j->depth < j->conv->inputs; input += j->depth) {
      if (j->depth == MOST_DEPTH)
        multiply_panel(j, partial, rows, input, output, MOST_DEPTH, width, vectors, false);
      else
        multiply_panel(j, partial, rows, input, output, MOST_DEPTH / 2, width, vectors, false);
    }
    const int64_t depth = j->conv->inputs - input;
    if (depth == MOST_DEPTH && columns == width)
      multiply_panel(j, partial, rows, input, output, MOST_DEPTH, width, vectors, true);
    else
      multiply_panel(j, partial, rows, input, output, depth, columns, vectors, true);
  }
}

static void multiply_block(const job *shared, vec *partial, gann_span rows) {
  const job own = *shared, *j = &own; // which the stores cannot change
  if (j->vectors == 4)
    multiply_panels(j, partial, rows, 4);
  else if (j->vectors == 6)
    multiply_panels(j, partial, rows, 6);
  else
    multiply_panels(j, partial, rows, MOST_VECTORS);
  GANN_VARIANT(gann_finish_cells)(j->conv, j->y, j->end.steps, rows);
}

static void run_task(void *context, int64_t task) {
  job *j = context;
  gann_span rows = gann_share((gann_span){0, j->conv->batch}, task, j->tasks);
  int64_t blocks = gann_ceil_div(rows.end - rows.first, BLOCK_ROWS);
  vec *partial = gann_begin_scratch((int64_t)sizeof(vec) * BLOCK_ROWS * MOST_VECTORS);
  if (!partial) __atomic_store_n(&j->failed, true, __ATOMIC_RELAXED);
  for (int64_t b = 0; partial && b < blocks; b++)
    multiply_block(j, partial, gann_share(rows, b, blocks));
  gann_end_scratch();
}

// For one element of x that is not zero, through all the panels.
static double element_cycles(const gann_convolution *conv, int vectors) {
  return (double)gann_ceil_div(conv->outputs, (int64_t)vectors * LANES) * (0.5 * vectors + 0.8);
}

static int panel_vectors(const gann_convolution *conv) {
  int best = MOST_VECTORS;
  for (int vectors = 6; vectors >= 4; vectors -= 2)
    if (element_cycles(conv, vectors) < element_cycles(conv, best)) best = vectors;
  return best;
}

// One more element follows the panels, which is 1 if they are all finite.
static gann_status make_panels(gann_tensor *out, const gann_tensor *weight, const void *context) {
  const gann_convolution *conv = context;
  int64_t vectors = panel_vectors(conv), width = vectors * LANES;
  int64_t inputs = conv->inputs, columns = gann_round_up(conv->outputs, width);
  GANN_TRY(gann_new(out, weight, GANN_SHAPE(columns * inputs + 1)));
  real *panels = gann_data(out);
  for (int64_t o = 0; o < columns; o += LANES) {
    int64_t count = gann_max(0, gann_min(LANES, conv->outputs - o));
    lanes_load((vec *)(panels + (o - o % width) * inputs + o % width), vectors,
               (const real *)gann_data(weight) + (count > 0 ? o : 0) * inputs, inputs, count,
               inputs);
  }
  panels[columns * inputs] = GANN_VARIANT(gann_all_finite)(weight);
  return GANN_OK;
}

// The share of x that is not zero, from vectors that lie evenly but with no period.
static double density_of(const real *x, int64_t count) {
  enum { SAMPLES = 512 / LANES };
  int64_t found = 0, vectors = count / LANES;
  for (uint32_t n = 1; n <= SAMPLES; n++) {
    int64_t vector = (int64_t)(0x1p-32 * (n * 0x9E3779B9U) * (double)vectors);
    found += __builtin_popcountll(nonzero_lanes(vec_load(x + vector * LANES)));
  }
  return (double)found / (SAMPLES * LANES);
}

static double cycles_at(const gann_convolution *conv, double density) {
  int vectors = panel_vectors(conv);
  double panels = (double)gann_ceil_div(conv->outputs, (int64_t)vectors * LANES);
  double inputs = (double)conv->inputs;
  // However shallow a panel is, each row pays for a mask and for the branch that ends its loop.
  double row = element_cycles(conv, vectors) * density * inputs +
               (0.5 * fmax(inputs, MOST_DEPTH) + 8) * panels;
  return (double)conv->batch * row + 5 * vectors * panels * inputs +
         (double)conv->outputs * (inputs / 2 + 2 * (double)conv->batch / LANES);
}

static double cycles(const gann_convolution *conv, const real *x) {
  bool fits = gann_is_dense(conv) && conv->algebra->blades == 1 && conv->batch >= LEAST_ROWS &&
              conv->inputs >= LANES && conv->outputs > 2L * LANES && !may_round_factors();
  return fits ? cycles_at(conv, density_of(x, conv->batch * conv->inputs)) : INFINITY;
}

// A panel takes at most two thirds of the first-level cache.
static int64_t panel_depth(void) {
  static int64_t depth;
  if (__atomic_load_n(&depth, __ATOMIC_RELAXED) == 0) {
    int64_t bytes = gann_max(sysconf(_SC_LEVEL1_DCACHE_SIZE), 32 << 10);
    bool fits = 3L * MOST_DEPTH * MOST_VECTORS * GANN_VECTOR_BYTES <= 2 * bytes;
    __atomic_store_n(&depth, fits ? MOST_DEPTH : MOST_DEPTH / 2, __ATOMIC_RELAXED);
  }
  return __atomic_load_n(&depth, __ATOMIC_RELAXED);
}

static gann_status convolve(const gann_tensor *y, const gann_convolution *conv,
                            const gann_tensor *x, const gann_tensor *weight,
                            const gann_tensor *bias_or_null) {
  GANN_AUTO gann_tensor panels = {0};
  GANN_TRY(
      GANN_VARIANT(gann_packed_weight)(&panels, weight, &(packing){make_panels, conv, {0}}, conv));
  const real *weights = gann_data(&panels);
  int64_t work = (int64_t)cycles_at(conv, 0.5);
  int threads = gann_threads_for(work);
  job j = {.conv = conv,
           .x = gann_data(x),
           .weights = weights,
           .y = gann_data(y),
           .end = ending_of(conv, gann_data(y), gann_data_or_null(bias_or_null)),
           .kept = weights[gann_numel(&panels) - 1] == 0 ? UINT64_MAX : 0,
           .depth = panel_depth(),
           .vectors = panel_vectors(conv),
           .tasks = gann_tasks_for(threads, work)};
  gann_run_tasks(threads, j.tasks, run_task, &j);
  return j.failed ? GANN_FAIL(GANN_NO_MEMORY, "out of memory for a dense layer's sums") : GANN_OK;
}

const forward_path GANN_VARIANT(gann_sparse_path) = {cycles, {convolve, NULL}};
