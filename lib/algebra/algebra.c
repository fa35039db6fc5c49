// Builds an algebra's product table from its signature and the names of its blades.
#include "algebra/algebra.h"

#include <inttypes.h>
#include <string.h>

#include "algebra/scheme.h"
#include "algebra/table.h"
#include "core/memory.h"

// sign * the product, in ascending order, of the vectors whose bits are set.
typedef struct oriented_blade {
  unsigned vectors;
  int sign;
} oriented_blade;

typedef struct signature {
  int vectors;
  int squares[GANN_MAX_VECTORS];
} signature;

static oriented_blade multiply(const signature *space, oriented_blade a, oriented_blade b) {
  a.sign *= b.sign;
  for (int v = 0; v < space->vectors; v++) {
    unsigned bit = 1U << v;
    if (!(b.vectors & bit)) continue;
    // v moves left past each higher vector, and cancels against itself.
    if (__builtin_parity(a.vectors >> (v + 1))) a.sign = -a.sign;
    if (a.vectors & bit) a.sign *= space->squares[v];
    a.vectors ^= bit;
  }
  return a;
}

static gann_status parse_blade(oriented_blade *out, const signature *space, const char *name) {
  *out = (oriented_blade){0, 1};
  for (const char *digit = name; *digit; digit++) {
    int v = *digit - '1';
    GANN_CHECK(v >= 0 && v < space->vectors && !(out->vectors & 1U << v),
               "Algebra: blade '%.20s' must be distinct digits from 1 to %d", name, space->vectors);
    *out = multiply(space, *out, (oriented_blade){1U << v, 1});
  }
  return GANN_OK;
}

// Extends each name by every higher vector in turn, which lists them by grade and then by name.
static void name_every_blade(gann_algebra *algebra, int vectors) {
  algebra->blades = 1;
  for (int shorter = 0; shorter < algebra->blades; shorter++) {
    const char *prefix = algebra->names[shorter];
    size_t grade = strlen(prefix);
    for (int v = grade ? prefix[grade - 1] - '0' : 0; v < vectors; v++) {
      char *name = algebra->names[algebra->blades++];
      memmove(name, prefix, grade);
      name[grade] = (char)('1' + v);
    }
  }
}

static gann_status copy_names(gann_algebra *algebra, const signature *space,
                              const char *const *names, int count) {
  GANN_CHECK(count >= 1 && count <= GANN_MAX_BLADES, "Algebra: needs 1 to %d blades, not %d",
             GANN_MAX_BLADES, count);
  GANN_CHECK(!*names[0], "Algebra: the first blade must be the scalar '', not '%.20s'", names[0]);
  for (int i = 0; i < count; i++) {
    oriented_blade checked;
    GANN_TRY(parse_blade(&checked, space, names[i]));
    memcpy(algebra->names[i], names[i], strlen(names[i]) + 1);
  }
  algebra->blades = count;
  return GANN_OK;
}

static gann_status fill_table(gann_algebra *algebra, const signature *space) {
  oriented_blade blades[GANN_MAX_BLADES];
  int position[1 << GANN_MAX_VECTORS];
  memset(position, -1, sizeof position);
  for (int i = 0; i < algebra->blades; i++) {
    GANN_TRY(parse_blade(&blades[i], space, algebra->names[i]));
    GANN_CHECK(position[blades[i].vectors] < 0, "Algebra: blade '%s' is listed twice",
               algebra->names[i]);
    position[blades[i].vectors] = i;
  }
  for (int i = 0; i < algebra->blades; i++) {
    for (int j = 0; j < algebra->blades; j++) {
      oriented_blade product = multiply(space, blades[i], blades[j]);
      if (!product.sign) continue;
      int k = position[product.vectors];
      GANN_CHECK(k >= 0,
                 "Algebra: the blades are not closed under the product: '%s' times '%s' is missing",
                 algebra->names[i], algebra->names[j]);
      algebra->table[i][j] =
          (gann_unit_product){(int8_t)k, (int8_t)(product.sign * blades[k].sign)};
    }
  }
  return GANN_OK;
}

static gann_status find_schemes(gann_algebra *algebra) {
  for (int real_x = 0; real_x < 2; real_x++) {
    for (int real_y = 0; real_y < 2; real_y++) {
      GANN_TRY(gann_table_scheme(&algebra->table_schemes[real_x][real_y], algebra,
                                 real_x ? 1 : algebra->blades, real_y ? 1 : algebra->blades));
    }
  }
  return gann_reduced_scheme(&algebra->reduced_scheme, algebra);
}

// Pairs the first n of `pairs` with their products by blade e, if all of those have a plus sign.
static bool pair_by(gann_algebra *algebra, int count, int e) {
  for (int n = 0; n < count; n++) {
    gann_unit_product entry = algebra->table[algebra->pairs[n][0]][e];
    if (entry.sign != 1) return false;
    algebra->pairs[n][1] = entry.blade;
  }
  return algebra->table[e][e].sign != 0;
}

// Whether the blades without the vector named `digit` are a half.
static bool pair_blades(gann_algebra *algebra, int digit) {
  int count = 0;
  for (int b = 0; b < algebra->blades; b++) {
    if (strchr(algebra->names[b], digit)) continue;
    if (2 * (count + 1) > algebra->blades) return false;
    algebra->pairs[count++][0] = (int8_t)b;
  }
  for (int e = 1; e < algebra->blades && 2 * count == algebra->blades; e++) {
    if (strchr(algebra->names[e], digit) && pair_by(algebra, count, e)) return true;
  }
  return false;
}

static gann_status find_half(gann_algebra *algebra, const signature *space) {
  int vector = space->vectors;
  while (vector > 0 && !pair_blades(algebra, '0' + vector)) vector--;
  if (vector == 0) return GANN_OK;
  GANN_ALLOC(algebra->half, 1);
  gann_algebra *half = memset(algebra->half, 0, sizeof *half);
  half->blades = algebra->blades / 2;
  for (int n = 0; n < half->blades; n++)
    memcpy(half->names[n], algebra->names[algebra->pairs[n][0]], sizeof half->names[n]);
  GANN_TRY(fill_table(half, space));
  return find_schemes(half);
}

static void free_derived(gann_algebra *algebra) {
  if (algebra->half) free_derived(algebra->half);
  gann_free(algebra->half);
  gann_free_tables(algebra->tables);
  gann_free(algebra->reduced_scheme);
  for (int n = 0; n < 4; n++) gann_free(algebra->table_schemes[n / 2][n % 2]);
}

gann_status gann_algebra_new(gann_algebra **out, int positive, int negative, int degenerate,
                             const char *const *names_or_null, int name_count) {
  int64_t vectors = (int64_t)positive + negative + degenerate;
  GANN_CHECK(positive >= 0 && negative >= 0 && degenerate >= 0 && vectors <= GANN_MAX_VECTORS,
             "Algebra: the signature (%d, %d, %d) must count 0 to %d vectors in all", positive,
             negative, degenerate, GANN_MAX_VECTORS);
  signature space = {(int)vectors, {0}};
  for (int v = 0; v < positive + negative; v++) space.squares[v] = v < positive ? 1 : -1;

  GANN_AUTO_FREE gann_algebra *algebra = NULL;
  GANN_ALLOC(algebra, 1);
  memset(algebra, 0, sizeof *algebra);
  if (names_or_null) {
    GANN_TRY(copy_names(algebra, &space, names_or_null, name_count));
  } else {
    GANN_CHECK(1 << vectors <= GANN_MAX_BLADES,
               "Algebra: %d vectors make %d blades, and the limit is %d; pick a subalgebra",
               space.vectors, 1 << vectors, GANN_MAX_BLADES);
    name_every_blade(algebra, space.vectors);
  }
  GANN_TRY(fill_table(algebra, &space));

  gann_status status = find_schemes(algebra);
  if (status == GANN_OK) status = find_half(algebra, &space);
  if (status == GANN_OK) status = gann_derive_tables(algebra);
  if (status != GANN_OK) {
    free_derived(algebra);
    return status;
  }
  algebra->references = 1;
  *out = algebra;
  algebra = NULL;
  return GANN_OK;
}

gann_algebra *gann_algebra_retain(const gann_algebra *algebra) {
  gann_algebra *counted = (gann_algebra *)algebra;
  __atomic_add_fetch(&counted->references, 1, __ATOMIC_RELAXED);
  return counted;
}

void gann_algebra_release(gann_algebra *self) {
  if (!self || __atomic_sub_fetch(&self->references, 1, __ATOMIC_ACQ_REL) > 0) return;
  free_derived(self);
  gann_free(self);
}

int gann_algebra_blades(const gann_algebra *algebra) { return algebra->blades; }

const char *gann_algebra_blade_name(const gann_algebra *algebra, int blade) {
  return blade >= 0 && blade < algebra->blades ? algebra->names[blade] : NULL;
}

int gann_algebra_real_products(const gann_algebra *algebra) {
  return algebra->reduced_scheme->product_count;
}

gann_status gann_algebra_multiply(int *blade, int *sign, const gann_algebra *algebra, int left,
                                  int right) {
  GANN_CHECK(left >= 0 && left < algebra->blades && right >= 0 && right < algebra->blades,
             "unitMultiplier: blades %" PRId64 " and %" PRId64 " must both be from 1 to %d",
             (int64_t)left + 1, (int64_t)right + 1, algebra->blades);
  *blade = (int)algebra->table[left][right].blade;
  *sign = (int)algebra->table[left][right].sign;
  return GANN_OK;
}

gann_status gann_check_stacked(const char *op, const gann_tensor *x, int blades) {
  GANN_CHECK(x->shape.ndim > 0, "%s: the input has no axis to hold the blades", op);
  GANN_CHECK(x->shape.sizes[0] % blades == 0,
             "%s: the input is %s, but its first axis stacks %d blades and must be a multiple of "
             "%d; is TF2Upstride missing?",
             op, GANN_SIZES(x), blades, blades);
  return GANN_OK;
}
