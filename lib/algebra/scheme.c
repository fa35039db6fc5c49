// Finds an algebra's scheme from its product table.
//
// Two invertible blades that anticommute generate the quaternions or the 2x2 real matrices, and
// the algebra is the tensor product of that factor with the blades that commute with both. Its
// scheme is then the Kronecker product of theirs. What is left at the end is the complex numbers,
// the split-complex numbers, or an algebra that runs the nonzero entries of its own table.
#include "algebra/scheme.h"

#include <string.h>

#include "algebra/algebra.h"
#include "core/memory.h"

// clang-format off

// Blades 1 and i. Gauss's three products: x0 (w1 - w0), -x1 (w0 + w1) and (x0 + x1) w0. Written so,
// two forms of x and two of y are plain blades.
static const gann_scheme COMPLEX = {
    {2, 2, 2}, {3, 3, 3},
    {(float[]){ 1, 0,   0,  1,  1, 1},
     (float[]){-1, 1,  -1, -1,  1, 0},
     (float[]){ 0, 1,   1,  0,  1, 1}},
    3, (gann_form_product[]){{{0, 0, 0}}, {{1, 1, 1}}, {{2, 2, 2}}}};

// Blades 1 and e, with e e = 1: two copies of the real numbers.
static const gann_scheme SPLIT_COMPLEX = {
    {2, 2, 2}, {2, 2, 2},
    {(float[]){1, 1,  1, -1},
     (float[]){1, 1,  1, -1},
     (float[]){0.5F, 0.5F,  0.5F, -0.5F}},
    2, (gann_form_product[]){{{0, 0, 0}}, {{1, 1, 1}}}};

// Blades 1, i, j and k. Howell and Lafon's eight products: four of Hadamard transforms, and four
// that mend the signs which those get wrong.
static const gann_scheme QUATERNION = {
    {4, 4, 4}, {8, 8, 8},
    {(float[]){1, 1, 1, 1,  1, 1, -1, -1,  1, -1, 1, -1,  1, -1, -1, 1,
               1, 0, 0, 0,  0, 0,  0,  1,  0,  1, 0,  0,  0,  0,  1, 0},
     (float[]){1, 1, 1, 1,  1, 1, -1, -1,  1, -1, 1, -1,  1, -1, -1, 1,
               2, 0, 0, 0,  0, 0, -2,  0,  0,  0, 0, -2,  0, -2,  0, 0},
     (float[]){-0.25F,  0.25F, 0.25F,  0.25F,  -0.25F,  0.25F, -0.25F, -0.25F,
               -0.25F, -0.25F, 0.25F, -0.25F,  -0.25F, -0.25F, -0.25F,  0.25F,
               1, 0, 0, 0,  0, 1, 0, 0,  0, 0, 1, 0,  0, 0, 0, 1}},
    8, (gann_form_product[]){{{0, 0, 0}}, {{1, 1, 1}}, {{2, 2, 2}}, {{3, 3, 3}},
                             {{4, 4, 4}}, {{5, 5, 5}}, {{6, 6, 6}}, {{7, 7, 7}}}};

// Blades 1, e1, e2 and e12, with e1 e1 = e2 e2 = 1. The forms are the entries of the matrix
// [x0 + x1, x2 + x3; x2 - x3, x0 - x1], and the products are those of a matrix product.
static const gann_scheme MATRIX = {
    {4, 4, 4}, {4, 4, 4},
    {(float[]){1, 1, 0, 0,  0, 0, 1, 1,  0, 0, 1, -1,  1, -1, 0, 0},
     (float[]){1, 1, 0, 0,  0, 0, 1, 1,  0, 0, 1, -1,  1, -1, 0, 0},
     (float[]){0.5F, 0.5F, 0, 0,  0, 0, 0.5F, 0.5F,  0, 0, 0.5F, -0.5F,  0.5F, -0.5F, 0, 0}},
    8, (gann_form_product[]){{{0, 0, 0}}, {{1, 2, 0}}, {{0, 1, 1}}, {{1, 3, 1}},
                             {{2, 0, 2}}, {{3, 2, 2}}, {{2, 1, 3}}, {{3, 3, 3}}}};

// clang-format on

typedef struct blade_set {
  int count;
  int blades[GANN_MAX_BLADES];
} blade_set;

// A known scheme, and the signed blades of the algebra that play its blades.
typedef struct factor {
  const gann_scheme *scheme;
  gann_unit_product basis[4];
} factor;

static gann_status allocate(gann_scheme **out, const int blades[GANN_ROLES],
                            const int forms[GANN_ROLES], int product_count) {
  size_t bytes = sizeof(gann_scheme) + product_count * sizeof(gann_form_product);
  for (int role = 0; role < GANN_ROLES; role++) bytes += sizeof(float) * forms[role] * blades[role];
  gann_scheme *scheme = gann_alloc(1, bytes);
  if (!scheme) return GANN_NO_MEMORY;
  memset(scheme, 0, bytes);
  float *next = (float *)(scheme + 1);
  for (int role = 0; role < GANN_ROLES; role++) {
    scheme->blades[role] = blades[role];
    scheme->forms[role] = forms[role];
    scheme->mixes[role] = next;
    next += (int64_t)forms[role] * blades[role];
  }
  scheme->products = (gann_form_product *)next;
  *out = scheme;
  return GANN_OK;
}

static float *form_of(const gann_scheme *scheme, gann_role role, int64_t form) {
  return scheme->mixes[role] + form * scheme->blades[role];
}

// One product for each nonzero entry of the table. The forms of x and y are their blades, and
// those of w are its blades with each sign that occurs.
static gann_status table_scheme(gann_scheme **out, const gann_algebra *algebra,
                                const blade_set *set, int x_blades, int y_blades) {
  int x_forms = (int)gann_min(set->count, x_blades), y_forms = (int)gann_min(set->count, y_blades);
  GANN_TRY(allocate(out, (int[]){x_blades, algebra->blades, y_blades},
                    (int[]){x_forms, 2 * set->count, y_forms}, x_forms * set->count));
  gann_scheme *scheme = *out;
  int16_t y_form[GANN_MAX_BLADES] = {0};
  for (int a = 0; a < x_forms; a++) form_of(scheme, GANN_ROLE_X, a)[set->blades[a]] = 1;
  for (int c = 0; c < y_forms; c++) {
    form_of(scheme, GANN_ROLE_Y, c)[set->blades[c]] = 1;
    y_form[set->blades[c]] = (int16_t)c;
  }
  scheme->forms[GANN_ROLE_W] = 0;
  for (int b = 0; b < set->count; b++) {
    for (int sign = 1; sign >= -1; sign -= 2) {
      int w_form = scheme->forms[GANN_ROLE_W], before = scheme->product_count;
      for (int a = 0; a < x_forms; a++) {
        gann_unit_product entry = algebra->table[set->blades[a]][set->blades[b]];
        if (entry.sign != sign || entry.blade >= y_blades) continue;
        scheme->products[scheme->product_count++] =
            (gann_form_product){{(int16_t)a, (int16_t)w_form, y_form[entry.blade]}};
      }
      if (scheme->product_count == before) continue;
      form_of(scheme, GANN_ROLE_W, w_form)[set->blades[b]] = (float)sign;
      scheme->forms[GANN_ROLE_W]++;
    }
  }
  return GANN_OK;
}

// Finds two blades of the set that anticommute and both square to `square`.
static bool find_pair(factor *out, const gann_algebra *algebra, const blade_set *set, int square) {
  for (int m = 1; m < set->count; m++) {
    for (int n = m + 1; n < set->count; n++) {
      int a = set->blades[m], b = set->blades[n];
      if (algebra->table[a][a].sign != square || algebra->table[b][b].sign != square) continue;
      if (algebra->table[a][b].sign == algebra->table[b][a].sign) continue;
      *out = (factor){square > 0 ? &MATRIX : &QUATERNION,
                      {{0, 1}, {(int8_t)a, 1}, {(int8_t)b, 1}, algebra->table[a][b]}};
      return true;
    }
  }
  return false;
}

// Splits a known factor from the set, and leaves the blades that complete it in `rest`.
static bool find_factor(factor *out, blade_set *rest, const gann_algebra *algebra,
                        const blade_set *set) {
  *rest = (blade_set){1, {0}};
  if (set->count == 2) {
    int blade = set->blades[1], square = (int)algebra->table[blade][blade].sign;
    *out = (factor){square < 0 ? &COMPLEX : &SPLIT_COMPLEX, {{0, 1}, {(int8_t)blade, 1}}};
    return square != 0;
  }
  if (!find_pair(out, algebra, set, 1) && !find_pair(out, algebra, set, -1)) return false;
  for (int n = 1; n < set->count; n++) {
    int blade = set->blades[n], a = (int)out->basis[1].blade, b = (int)out->basis[2].blade;
    if (algebra->table[a][blade].sign == algebra->table[blade][a].sign &&
        algebra->table[b][blade].sign == algebra->table[blade][b].sign) {
      rest->blades[rest->count++] = blade;
    }
  }
  return true;
}

// The product of a form over the factor's blades and a form over the algebra's.
static void multiply_forms(float *out, const gann_algebra *algebra, const factor *left,
                           const float *left_form, const float *right_form) {
  for (int m = 0; m < left->scheme->blades[GANN_ROLE_X]; m++) {
    for (int n = 0; n < algebra->blades; n++) {
      gann_unit_product entry = algebra->table[left->basis[m].blade][n];
      out[entry.blade] += left_form[m] * right_form[n] * (float)(left->basis[m].sign * entry.sign);
    }
  }
}

static gann_status kronecker(gann_scheme **out, const gann_algebra *algebra, const factor *left,
                             const gann_scheme *right) {
  int forms[GANN_ROLES], count = left->scheme->product_count * right->product_count;
  for (int role = 0; role < GANN_ROLES; role++) {
    forms[role] = left->scheme->forms[role] * right->forms[role];
  }
  GANN_TRY(allocate(out, right->blades, forms, count));
  gann_scheme *scheme = *out;
  scheme->product_count = count;
  for (int role = 0; role < GANN_ROLES; role++) {
    int inner = right->forms[role];
    for (int form = 0; form < forms[role]; form++) {
      multiply_forms(form_of(scheme, role, form), algebra, left,
                     form_of(left->scheme, role, form / inner), form_of(right, role, form % inner));
    }
    for (int n = 0; n < count; n++) {
      int outer_form = left->scheme->products[n / right->product_count].form[role];
      int inner_form = right->products[n % right->product_count].form[role];
      scheme->products[n].form[role] = (int16_t)(outer_form * inner + inner_form);
    }
  }
  return GANN_OK;
}

static blade_set every_blade(const gann_algebra *algebra) {
  blade_set set = {algebra->blades, {0}};
  for (int n = 0; n < set.count; n++) set.blades[n] = n;
  return set;
}

gann_status gann_table_scheme(gann_scheme **out, const gann_algebra *algebra, int x_blades,
                              int y_blades) {
  blade_set set = every_blade(algebra);
  return table_scheme(out, algebra, &set, x_blades, y_blades);
}

gann_status gann_reduced_scheme(gann_scheme **out, const gann_algebra *algebra) {
  blade_set set = every_blade(algebra), rest;
  factor factors[GANN_MAX_VECTORS];
  int count = 0;
  for (; find_factor(&factors[count], &rest, algebra, &set); count++) set = rest;

  GANN_TRY(table_scheme(out, algebra, &set, algebra->blades, algebra->blades));
  while (count > 0) {
    GANN_AUTO_FREE gann_scheme *right = *out;
    *out = NULL;
    GANN_TRY(kronecker(out, algebra, &factors[--count], right));
  }
  return GANN_OK;
}
