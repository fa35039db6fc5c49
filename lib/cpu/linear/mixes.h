// A scheme (see algebra/scheme.h) in the form that the engine runs.
#pragma once

#include "algebra/scheme.h"

typedef struct gann_mix_term {
  int column;
  float factor;
} gann_mix_term;

// A sparse matrix. Row r has the terms from starts[r] to starts[r + 1].
typedef struct gann_mix {
  int rows;
  int *starts;
  gann_mix_term *terms;
} gann_mix;

// A step of a mix in place. It works on rows: first those of the blades, and then spare ones.
typedef struct gann_mix_step {
  enum gann_mix_kind {
    GANN_MIX_PAIR,    // rows a and b become their product with the 2x2 matrix `factors`
    GANN_MIX_SUM,     // row `to` becomes the sum of rows a and b
    GANN_MIX_HADAMARD // rows 4 to 7 become the Hadamard transform of rows 0 to 3, times `factors`
  } kind;
  int a, b, to;
  float factors[4];
} gann_mix_step;

typedef struct gann_plan_role {
  int blades, forms;
  bool mixed; // whether the forms differ from the blades
  // The usual schemes mix in a few steps that leave forms in the blades' own rows, which saves
  // copies and cache. Otherwise `steps` is NULL, and every form takes a spare row.
  gann_mix_step *steps;
  int step_count, spare_rows;
  int *rows;        // that of each form
  gann_mix spread;  // blades to forms
  gann_mix collect; // forms to blades
  int *starts;      // form f has the products from starts[f] to starts[f + 1]
  gann_form_product *products;
} gann_plan_role;

// The roles' arrays lie in `tables`, which is for gann_free. `adjoint` swaps the roles of x and y.
gann_status gann_read_scheme(gann_plan_role roles[GANN_ROLES], void **tables,
                             const gann_scheme *scheme, bool adjoint);
