// Geometric algebras, and the linear layers over them.
#pragma once

#include "tensor.h"

enum { GANN_MAX_BLADES = 64, GANN_MAX_VECTORS = 9 };

// A Clifford algebra, or a subalgebra of one, with its blades in a fixed order. It never changes.
typedef struct gann_algebra gann_algebra;

// The basis vectors count from 1: `positive` of them square to 1, then `negative` to -1, then
// `degenerate` to 0. A blade is named by its vectors, as in "", "2" or "31" (which is -e13). The
// scalar comes first. Without names, the algebra has every blade, by grade and then by name.
gann_status gann_algebra_new(gann_algebra **out, int positive, int negative, int degenerate,
                             const char *const *names_or_null, int name_count);
void gann_algebra_release(gann_algebra *self);

int gann_algebra_blades(const gann_algebra *algebra);
const char *gann_algebra_blade_name(const gann_algebra *algebra, int blade);
// Blade `left` times blade `right` is `sign` (1, -1 or 0) times blade `blade`.
gann_status gann_algebra_multiply(int *blade, int *sign, const gann_algebra *algebra, int left,
                                  int right);
