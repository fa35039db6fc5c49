// A scheme computes the product y = x w of multivectors with few real products: mix the blades of
// x and of w into forms, multiply pairs of forms, add each product to a form of y, and mix those
// back into blades. The three roles are alike, so the same data gives both gradients.
// docs/geometric-kernels.md works through one.
#pragma once

#include "core/tensor.h"
#include "gann/linear.h"

typedef enum gann_role { GANN_ROLE_X, GANN_ROLE_W, GANN_ROLE_Y, GANN_ROLES } gann_role;

typedef struct gann_form_product {
  int16_t form[GANN_ROLES];
} gann_form_product;

// The weight of x_i w_j in y_k is the sum over the products (a, b, c) of
// mixes[X][a][i] mixes[W][b][j] mixes[Y][c][k].
typedef struct gann_scheme {
  int blades[GANN_ROLES], forms[GANN_ROLES];
  float *mixes[GANN_ROLES]; // (forms, blades)
  int product_count;
  gann_form_product *products;
} gann_scheme;

// A scheme is a single block, for gann_free.

// The scheme with the fewest products that gann knows.
gann_status gann_reduced_scheme(gann_scheme **out, const gann_algebra *algebra);
// One product for each nonzero entry of the table, and no mixing of x or y. Those have only their
// first `x_blades` and `y_blades` blades: one, or all.
gann_status gann_table_scheme(gann_scheme **out, const gann_algebra *algebra, int x_blades,
                              int y_blades);
