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

static int term_count(const gann_mix *mix, int row) {
  return mix->starts[row + 1] - mix->starts[row];
}

// Puts a form in a blade's row, unless another is there. `taken` has a bit for each blade.
static bool take_row(gann_plan_role *role, int form, int blade, uint64_t *taken) {
  if (*taken >> blade & 1) return false;
  *taken |= 1ULL << blade;
  role->rows[form] = blade;
  return true;
}

// As for quaternions: the first four forms are the Hadamard transform of four scaled blades.
static bool starts_with_hadamard(const gann_plan_role *role, const float *dense) {
  static const float HADAMARD[] = {1, 1, 1, 1, 1, 1, -1, -1, 1, -1, 1, -1, 1, -1, -1, 1};
  if (role->blades != 4 || role->forms != 8) return false;
  for (int n = 0; n < 16; n++) {
    if (dense[n] != HADAMARD[n] * dense[n % 4]) return false;
  }
  return true;
}

static bool sums_last_two(const float *form, int blades) {
  for (int b = 0; b < blades; b++) {
    if (form[b] != form[b - blades] + form[b - 2 * blades]) return false;
  }
  return true;
}

// The next form with the same two blades as `form`, or 0.
static int find_partner(const gann_mix *spread, int form) {
  const gann_mix_term *own = spread->terms + spread->starts[form];
  for (int other = form + 1; other < spread->rows; other++) {
    const gann_mix_term *terms = spread->terms + spread->starts[other];
    if (term_count(spread, other) == 2 && terms[0].column == own[0].column &&
        terms[1].column == own[1].column)
      return other;
  }
  return 0;
}

// Gives a form its row, with the step that fills it. Returns whether some kind of step can.
static bool place_form(gann_plan_role *role, const float *dense, int form, uint64_t *taken) {
  const gann_mix_term *own = role->spread.terms + role->spread.starts[form];
  int count = term_count(&role->spread, form), *rows = role->rows;
  if (count == 1) return own->factor == 1 && take_row(role, form, own->column, taken);
  if (form >= 2 && sums_last_two(dense + (int64_t)form * role->blades, role->blades)) {
    rows[form] = role->blades + role->spare_rows++;
    role->steps[role->step_count++] =
        (gann_mix_step){GANN_MIX_SUM, rows[form - 2], rows[form - 1], rows[form], {0}};
    return true;
  }
  int partner = count == 2 ? find_partner(&role->spread, form) : 0;
  if (!partner) return false;
  const gann_mix_term *other = role->spread.terms + role->spread.starts[partner];
  role->steps[role->step_count++] =
      (gann_mix_step){GANN_MIX_PAIR, own[0].column, own[1].column,
                      .factors = {own[0].factor, own[1].factor, other[0].factor, other[1].factor}};
  return take_row(role, form, own[0].column, taken) &&
         take_row(role, partner, own[1].column, taken);
}

static bool find_steps(gann_plan_role *role, const float *dense) {
  for (int form = 0; form < role->forms; form++) role->rows[form] = -1;
  if (starts_with_hadamard(role, dense)) {
    role->steps[role->step_count++] =
        (gann_mix_step){GANN_MIX_HADAMARD, .factors = {dense[0], dense[1], dense[2], dense[3]}};
    for (; role->spare_rows < 4; role->spare_rows++)
      role->rows[role->spare_rows] = 4 + role->spare_rows;
  }
  uint64_t taken = 0;
  for (int form = 0; form < role->forms; form++) {
    if (role->rows[form] < 0 && !place_form(role, dense, form, &taken)) return false;
  }
  return __builtin_popcountll(taken) == role->blades;
}

static void place_forms(gann_plan_role *role, char **next, const float *dense) {
  role->rows = take(next, role->forms, sizeof(int));
  role->steps = take(next, role->forms, sizeof(gann_mix_step));
  if (find_steps(role, dense)) return;
  role->steps = NULL;
  role->spare_rows = role->forms;
  for (int form = 0; form < role->forms; form++) role->rows[form] = role->blades + form;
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
  if (role != GANN_ROLE_W) place_forms(out, next, dense);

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
    bytes += (3 * forms + blades + 3) * sizeof(int) + 2 * forms * blades * sizeof(gann_mix_term) +
             forms * sizeof(gann_mix_step) +
             (scheme->product_count + 1) * sizeof(gann_form_product);
  }
  char *next = *tables = gann_alloc(1, bytes);
  if (!next) return GANN_NO_MEMORY;
  for (int role = 0; role < GANN_ROLES; role++) {
    read_role(&roles[role], &next, scheme, source, role);
  }
  return GANN_OK;
}
