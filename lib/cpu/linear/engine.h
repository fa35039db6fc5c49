// The parts of the scheme engine, for the *_simd.c files that make it up. plan.h has the layout.
#pragma once

#include "cpu/linear/outliers.h"
#include "cpu/linear/output.h"
#include "cpu/linear/plan.h"
#include "cpu/simd/tile.h"

#define MACHINE ((gann_plan_machine){sizeof(real), LANES, TILE_COLUMNS})

// Hides where a variable's value came from. The compiler then addresses memory from it, rather than
// from many hoisted offsets, and keeps a short loop rather than call memcpy.
#define GANN_OPAQUE(variable) __asm__("" : "+r"(variable))

// The linear maps between images and the rows of some tiles, the first of which is at `rows`. They
// come in transposed pairs. If the plan takes shortcuts, the two that read return the peak of what
// they read, as gann_has_outlier takes it.
typedef struct tiling {
  magnitude (*read_input)(const gann_plan *plan, real *rows, gann_span tiles, const real *x);
  // Touches only the lines in `lines`, which count the rows of all the batch's images.
  void (*add_to_input)(const gann_plan *plan, real *grad_x, gann_span lines, const real *rows,
                       gann_span tiles);
  void (*write_output)(const gann_plan *plan, real *y, const real *rows, gann_span tiles,
                       const real *bias_or_null);
  // The sums for the bias are (y_blades, groups, y.pitch).
  magnitude (*read_output)(const gann_plan *plan, real *rows, gann_span tiles,
                           const output_gradient *from);
} tiling;

extern const tiling GANN_VARIANT(gann_window_tiling), GANN_VARIANT(gann_winograd_tiling);

// Winograd's transform of weights, from (taps, length) to the points, `point_stride` apart, and its
// transpose. The length is in whole vectors.
void GANN_VARIANT(gann_taps_to_points)(real *points, int64_t point_stride, const real *taps,
                                       int64_t length, int64_t kernel_size);
void GANN_VARIANT(gann_points_to_taps)(real *taps, const real *points, int64_t point_stride,
                                       int64_t length, int64_t kernel_size);

// Row r of `to` = the sum over row r of the mix of factor * row `column` of `from`. The length is
// in whole vectors.
void GANN_VARIANT(gann_apply_mix)(const gann_mix *mix, real *to, int64_t to_stride,
                                  const real *from, int64_t from_stride, int64_t length);

// A thread's place among those with which it divides some work.
typedef struct team {
  int member, size;
} team;

static inline gann_span share_of(team t, gann_span whole) {
  return gann_share(whole, t.member, t.size);
}

// A team is one thread, or all of them.
static inline void wait_for(team t) {
  if (t.size == 1) return;
#pragma omp barrier
}

static inline int64_t packing_scratch_size(const gann_plan *plan) {
  const gann_plan_role *role = &plan->roles[GANN_ROLE_W];
  const gann_plan_weights *w = &plan->weights;
  return (role->blades + role->forms) * w->planes * w->chunk * w->panel_width;
}

// This member's share of making the weight forms, and of the transposed step, which first adds up
// `copies` sums that lie `copy_stride` apart.
void GANN_VARIANT(gann_pack_weights)(const gann_plan *plan, team everyone, real *forms,
                                     const real *weight, real *scratch);
void GANN_VARIANT(gann_unpack_weights)(const gann_plan *plan, team everyone, real *weight,
                                       real *forms, int copies, int64_t copy_stride, real *scratch);

// Parts of images to prefetch, a few lines between one matrix product and the next.
typedef struct lookahead {
  struct {
    const char *next, *end;
  } runs[4 * GANN_MAX_BLADES];
  int count;
  int64_t lines; // in all the runs
} lookahead;

// A block of tiles, between its transforms.
typedef struct block {
  const gann_plan *plan;
  team slot_team, panel_team;
  int64_t tiles;
  real *x, *y;             // the rows of its blades
  real *x_forms, *y_forms; // buffers for one slot's forms, with the blades' strides
  real *weight_forms;      // NULL if only the weight's gradient is wanted
  real *weight_sums;       // NULL if that is not
  bool first;              // the sums are still to be set
  lookahead *ahead;
} block;

// y from x; and from y's gradient, the weight's sums and x's gradient, which replaces x.
void GANN_VARIANT(gann_multiply_forward)(const block *b);
void GANN_VARIANT(gann_multiply_backward)(const block *b);
