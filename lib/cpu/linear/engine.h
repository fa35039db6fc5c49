// The parts of the scheme engine, for the *_simd.c files that make it up. plan.h has the layout.
#pragma once

#include "cpu/linear/matrices.h"
#include "cpu/linear/outliers.h"
#include "cpu/linear/output.h"

#define MACHINE ((gann_plan_machine){sizeof(real), LANES, may_round_factors()})

// Hides where a variable's value came from. The compiler then addresses memory from it, rather than
// from many hoisted offsets, and keeps a short loop rather than call memcpy.
#define GANN_OPAQUE(variable) __asm__("" : "+r"(variable))

// The rows of x or y for some tiles of one slice, as (slots, blades) blocked matrices.
typedef struct tile_rows {
  real *data;
  gann_span tiles;
  int64_t channel; // the slice's first, in a cell of the image
  int64_t stride, blade_stride, slot_stride;
} tile_rows;

// Where one blade of the rows lies in an image: in a blade or, if `apart` is not 0, a pair.
typedef struct blade_source {
  int64_t blade, apart;
  int64_t channels; // of each, in a slice
} blade_source;

GANN_INLINE blade_source source_of_blade(const gann_plan *plan, gann_role role, int64_t blade) {
  const gann_convolution *images = plan->images;
  bool is_x = role == GANN_ROLE_X;
  if (!MAY_PAIR || plan->roles[role].blades == (is_x ? images->x_blades : images->y_blades))
    return (blade_source){blade, 0, is_x ? plan->x.channels : plan->y.channels};
  const int8_t *pair = images->algebra->pairs[blade];
  return (blade_source){pair[0], pair[1] - pair[0], is_x ? images->inputs : images->outputs};
}

// The linear maps between images and rows. They come in transposed pairs. If the plan takes
// shortcuts, the two that read return the peak of what they read, as gann_has_outlier takes it.
typedef struct tiling {
  magnitude (*read_input)(const gann_plan *plan, const tile_rows *rows, const real *x);
  // Where windows pave x, it stores and need not add.
  void (*add_to_input)(const gann_plan *plan, real *grad_x, const tile_rows *rows);
  void (*write_output)(const gann_plan *plan, real *y, const tile_rows *rows, const ending *end);
  // The sums for the bias are (y_blades, y.vectors, LANES).
  magnitude (*read_output)(const gann_plan *plan, const tile_rows *rows,
                           const output_gradient *from);
  // Runs the steps from `first` on, on the cells of some tiles.
  void (*finish)(const gann_plan *plan, real *y, gann_span tiles, int first);
} tiling;

extern const tiling GANN_VARIANT(gann_window_tiling), GANN_VARIANT(gann_winograd_tiling);

// Winograd's transform of weights, from (taps, length) to the points, `point_stride` apart, and its
// transpose. The length is in whole vectors.
void GANN_VARIANT(gann_taps_to_points)(const gann_plan *plan, real *points, int64_t point_stride,
                                       const real *taps, int64_t length);
void GANN_VARIANT(gann_points_to_taps)(const gann_plan *plan, real *taps, const real *points,
                                       int64_t point_stride, int64_t length);

// Mix blades into forms, and forms into blades. Each is a run of `length` elements in whole
// vectors, a stride after the one before.
void GANN_VARIANT(gann_spread)(const gann_plan_role *role, blocked forms, blocked blades,
                               int64_t length);
void GANN_VARIANT(gann_collect)(const gann_plan_role *role, blocked blades, blocked forms,
                                int64_t length);

// The rows of a mix in place: see gann_plan_role.
typedef struct mix_rows {
  real *blades, *spare;
  int64_t stride;
} mix_rows;

GANN_INLINE real *mix_row(const gann_plan_role *role, mix_rows rows, int64_t row) {
  return row < role->blades ? rows.blades + row * rows.stride
                            : rows.spare + (row - role->blades) * rows.stride;
}

// Turns the blades of x or y into forms, or back.
void GANN_VARIANT(gann_mix_in_place)(const gann_plan_role *role, mix_rows rows, int64_t length,
                                     bool spreads);

// The weight forms, laid out as `plan->rounded`.
gann_status GANN_VARIANT(gann_pack_weights)(gann_tensor *out, const gann_plan *plan,
                                            const gann_tensor *weight);
// The transposed step, from the ranges' sums, each of which is laid out as `plan->weights`.
gann_status GANN_VARIANT(gann_unpack_weights)(real *weight, const gann_plan *plan, real *sums);

// Rounding a small form is one long chain of steps, so several are rounded before any is used.
enum { MOST_ROUNDED_AT_ONCE = 8 };

// The elements that a rounded form may take, with its scales.
static inline int64_t rounded_size(const tile_rows *rows) {
  return rows->blade_stride + rows->stride;
}

// A block of tiles in one slice, between its transforms.
typedef struct block {
  const gann_plan *plan;
  tile_rows x, y;
  real *x_spare, *y_spare;     // rows for one slot's mixes, with the blades' strides
  real *x_rounded, *y_rounded; // and for `rounded_at_once` forms in 16 bits
  int rounded_at_once;
  real *weight_forms; // NULL if only the weight's gradient is wanted
  real *weight_sums;  // NULL if that is not
  matrix_sum *sums;   // room to list the products of one slot
  matrix_term *terms;
  bool first; // the weight's sums are still to be set
  lookahead *ahead;
  int64_t ahead_bytes; // of the images, to prefetch during the products
} block;

// y from x; and from y's gradient, the weight's sums and x's gradient, which replaces x.
void GANN_VARIANT(gann_multiply_forward)(const block *b);
void GANN_VARIANT(gann_multiply_backward)(const block *b);

// The kernels of gann_scheme_linear, for the weight of `conv` and the other tensors of `images`.
gann_status GANN_VARIANT(gann_run_engine)(const gann_tensor *y, const gann_convolution *conv,
                                          const gann_convolution *images, const gann_tensor *x,
                                          const gann_tensor *weight,
                                          const gann_tensor *bias_or_null);
gann_status GANN_VARIANT(gann_run_engine_backward)(const gann_conv_grads *grads,
                                                   const gann_convolution *conv,
                                                   const gann_convolution *images,
                                                   const gann_tensor *grad_y, const gann_tensor *x,
                                                   const gann_tensor *weight, const gann_tensor *y);

// The convolution that folded_simd.c runs.
gann_convolution GANN_VARIANT(gann_fold_blades)(const gann_convolution *conv);
// That of paired_simd.c, if `conv` has blades that it can pair.
bool GANN_VARIANT(gann_pair_blades)(gann_convolution *out, const gann_convolution *conv);
