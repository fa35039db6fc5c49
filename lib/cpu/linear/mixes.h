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

typedef struct gann_plan_role {
  int blades, forms;
  bool mixed; // whether the forms differ from the blades
  // As for quaternions: four forms are the Hadamard transform of four scaled blades, and each of
  // the other four is one blade. Such a mix runs as two rounds of sums and differences.
  bool has_butterflies;
  gann_mix spread;  // blades to forms
  gann_mix collect; // forms to blades
  int *starts;      // form f has the products from starts[f] to starts[f + 1]
  gann_form_product *products;
} gann_plan_role;

// The roles' arrays lie in `tables`, which is for gann_free. `adjoint` swaps the roles of x and y.
gann_status gann_read_scheme(gann_plan_role roles[GANN_ROLES], void **tables,
                             const gann_scheme *scheme, bool adjoint);
