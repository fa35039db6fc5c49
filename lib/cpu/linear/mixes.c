#include "cpu/linear/mixes.h"

#include <string.h>

#include "core/memory.h"

static void *take(char **next, size_t count, size_t item_size) {
  void *items = *next;
  *next += count * item_size;
  return items;
}

static gann_mix sparse_mix(char **next, const float *dense, int rows, int64_t row_stride,
                           int columns, int64_t column_stride) {
  gann_mix mix = {rows, take(next, rows + 1, sizeof(int)), NULL};
  mix.terms = (gann_mix_term *)*next;
  int count = 0;
  for (int row = 0; row < rows; row++) {
    mix.starts[row] = count;
    for (int column = 0; column < columns; column++) {
      float factor = dense[row * row_stride + column * column_stride];
      if (factor != 0) mix.terms[count++] = (gann_mix_term){column, factor};
    }
  }
  mix.starts[rows] = count;
  take(next, count, sizeof(gann_mix_term));
  return mix;
}

static bool is_identity(const float *dense, int rows, int columns) {
  for (int n = 0; n < rows * columns; n++) {
    if (dense[n] != (n / columns == n % columns ? 1.0F : 0.0F)) return false;
  }
  return rows == columns;
}

static bool has_butterflies(const float *dense, const gann_mix *spread, int blades) {
  static const float HADAMARD[] = {1, 1, 1, 1, 1, 1, -1, -1, 1, -1, 1, -1, 1, -1, -1, 1};
  if (blades != 4 || spread->rows != 8) return false;
  for (int n = 0; n < 16; n++) {
    if (dense[n] == 0 || dense[n] != HADAMARD[n] * dense[n % 4]) return false;
  }
  int seen = 0;
  for (int row = 4; row < 8 && spread->starts[row + 1] == 13 + row; row++)
    seen |= 1 << spread->terms[12 + row].column;
  return seen == 15;
}

// Fills in `role`, which is the scheme's role `source[role]`.
static void read_role(gann_plan_role *out, char **next, const gann_scheme *scheme,
                      const gann_role source[GANN_ROLES], int role) {
  int blades = scheme->blades[source[role]], forms = scheme->forms[source[role]];
  const float *dense = scheme->mixes[source[role]];
  *out = (gann_plan_role){.blades = blades, .forms = forms};
  out->mixed = !is_identity(dense, forms, blades);
  out->spread = sparse_mix(next, dense, forms, blades, blades, 1);
  out->collect = sparse_mix(next, dense, blades, 1, forms, blades);
  out->has_butterflies = has_butterflies(dense, &out->spread, blades);

  // A counting sort, which leaves each form's count at the start of its products.
  out->starts = take(next, forms + 1, sizeof(int));
  out->products = take(next, gann_round_up(scheme->product_count, 2), sizeof(gann_form_product));
  memset(out->starts, 0, (forms + 1) * sizeof(int));
  for (int n = 0; n < scheme->product_count; n++) {
    out->starts[scheme->products[n].form[source[role]]]++;
  }
  for (int form = 0; form < forms; form++) out->starts[form + 1] += out->starts[form];
  for (int n = scheme->product_count - 1; n >= 0; n--) {
    const int16_t *form = scheme->products[n].form;
    out->products[--out->starts[form[source[role]]]] =
        (gann_form_product){{form[source[0]], form[source[1]], form[source[2]]}};
  }
}

gann_status gann_read_scheme(gann_plan_role roles[GANN_ROLES], void **tables,
                             const gann_scheme *scheme, bool adjoint) {
  gann_role source[GANN_ROLES] = {adjoint ? GANN_ROLE_Y : GANN_ROLE_X, GANN_ROLE_W,
                                  adjoint ? GANN_ROLE_X : GANN_ROLE_Y};
  size_t bytes = 0;
  for (int role = 0; role < GANN_ROLES; role++) {
    size_t forms = scheme->forms[role], blades = scheme->blades[role];
    bytes += (2 * forms + blades + 3) * sizeof(int) + 2 * forms * blades * sizeof(gann_mix_term) +
             (scheme->product_count + 1) * sizeof(gann_form_product);
  }
  char *next = *tables = gann_alloc(1, bytes);
  if (!next) return GANN_NO_MEMORY;
  for (int role = 0; role < GANN_ROLES; role++) {
    read_role(&roles[role], &next, scheme, source, role);
  }
  return GANN_OK;
}
