// Functions on multivectors: maps of single blades, the products, and what is made of those.
#include <math.h>

#include "algebra/bilinear.h"
#include "core/op.h"
#include "gann/layers.h"
#include "gann/multivector.h"
#include "ops/expression.h"

gann_status gann_blade_constants(gann_tensor *out, const double *values, const gann_shape *shape,
                                 gann_dtype dtype, const gann_tensor *x) {
  GANN_AUTO gann_tensor host = {0};
  GANN_TRY(gann_from_doubles(&host, values, shape, dtype));
  return gann_convert(out, &host, dtype, x->device);
}

// Combines each blade with its own number, after taking it from blade sources[blade], if given.
static gann_status map_blades(gann_tensor *out, const char *op, const gann_algebra *algebra,
                              const gann_tensor *x, const double *sources_or_null,
                              gann_binary_op combine, const double *numbers) {
  GANN_TRY(gann_check_floating(op, x));
  GANN_EXPRESSION(e);
  gann_term split = EX(e, gann_split_blades, x, algebra->blades, op);
  gann_shape column = {x->shape.ndim + 1, {algebra->blades, 1, 1, 1, 1, 1, 1, 1}};
  if (sources_or_null) {
    gann_term order =
        EX(e, gann_blade_constants, sources_or_null, GANN_SHAPE(algebra->blades), GANN_INT64, x);
    split = EX(e, gann_index, split, 0, order);
  }
  gann_term mapped =
      ex_binary(e, combine, split, EX(e, gann_blade_constants, numbers, &column, x->dtype, x));
  return ex_result(out, e, EX(e, gann_stack_blades, mapped));
}

gann_status gann_grade_part(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *x,
                            int grade) {
  GANN_CHECK(grade >= 0, "grade: the grade must be at least 0, not %d", grade);
  double kept[GANN_MAX_BLADES];
  for (int blade = 0; blade < algebra->blades; blade++)
    kept[blade] = gann_blade_grade(algebra, blade) == grade;
  return map_blades(out, "grade", algebra, x, NULL, GANN_MASK, kept);
}

gann_status gann_reverse_blades(gann_tensor *out, const gann_algebra *algebra,
                                const gann_tensor *x) {
  double signs[GANN_MAX_BLADES];
  for (int blade = 0; blade < algebra->blades; blade++)
    signs[blade] = gann_reversal_sign(gann_blade_grade(algebra, blade));
  return map_blades(out, "reverse", algebra, x, NULL, GANN_MUL, signs);
}

static gann_status check_has_dual(const char *op, const gann_algebra *algebra) {
  GANN_CHECK(algebra->tables->has_dual,
             "%s: this subalgebra lacks the complements of some of its blades", op);
  return GANN_OK;
}

gann_status gann_dual(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *x) {
  GANN_TRY(check_has_dual("dual", algebra));
  double sources[GANN_MAX_BLADES], signs[GANN_MAX_BLADES];
  for (int blade = 0; blade < algebra->blades; blade++) {
    gann_unit_product dual = algebra->tables->duals[blade];
    sources[dual.blade] = blade + 1;
    signs[dual.blade] = dual.sign;
  }
  return map_blades(out, "dual", algebra, x, sources, GANN_MUL, signs);
}

gann_status gann_geometric_mul(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *a,
                               const gann_tensor *b) {
  return gann_broadcast_product(out, "geometric product", algebra, GANN_GEOMETRIC_TABLE, a, b);
}

gann_status gann_outer_product(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *a,
                               const gann_tensor *b) {
  return gann_broadcast_product(out, "outer product", algebra, GANN_OUTER_TABLE, a, b);
}

gann_status gann_inner_product(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *a,
                               const gann_tensor *b) {
  return gann_broadcast_product(out, "inner product", algebra, GANN_INNER_TABLE, a, b);
}

gann_status gann_regressive_product(gann_tensor *out, const gann_algebra *algebra,
                                    const gann_tensor *a, const gann_tensor *b) {
  GANN_TRY(check_has_dual("join", algebra));
  return gann_broadcast_product(out, "join", algebra, GANN_JOIN_TABLE, a, b);
}

gann_status gann_scalar_product(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *a,
                                const gann_tensor *b) {
  return gann_broadcast_product(out, "scalar product", algebra, GANN_SCALAR_TABLE, a, b);
}

gann_status gann_multivector_norm(gann_tensor *out, const gann_algebra *algebra,
                                  const gann_tensor *x) {
  GANN_EXPRESSION(e);
  gann_term square = EX(e, gann_broadcast_product, "norm", algebra, GANN_SCALAR_TABLE, x, x);
  gann_term root = ex_unary(e, GANN_SQRT, ex_unary(e, GANN_ABS, ex_nonzero(e, square)));
  return ex_result(out, e, ex_mask(e, root, ex_constant(e, square)));
}

gann_status gann_scale_multivectors(gann_tensor *out, const gann_algebra *algebra,
                                    const gann_tensor *x, const gann_tensor *factors) {
  const char *op = "scale";
  GANN_TRY(gann_check_floating(op, x));
  GANN_TRY(gann_check_alike(op, x, factors));
  GANN_CHECK(x->shape.ndim == factors->shape.ndim,
             "%s: the factors are %s, but need as many axes as %s", op, GANN_SIZES(factors),
             GANN_SIZES(x));
  GANN_AUTO gann_tensor split = {0}, scaled = {0};
  gann_shape shape;
  GANN_TRY(gann_split_blades(&split, x, algebra->blades, op));
  GANN_TRY(gann_broadcast_shapes(&shape, op, &split.shape, &factors->shape));
  GANN_TRY(gann_binary(&scaled, GANN_MUL, &split, factors, 1));
  return gann_stack_blades(out, &scaled);
}

// The inverse of a versor is its reverse over its scalar product with itself.
gann_status gann_sandwich(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *versor,
                          const gann_tensor *x) {
  const char *op = "sandwich";
  GANN_EXPRESSION(e);
  gann_term half = EX(e, gann_broadcast_product, op, algebra, GANN_TWISTED_TABLE, versor, x);
  gann_term reverse = EX(e, gann_reverse_blades, algebra, versor);
  gann_term split = EX(e, gann_split_blades, reverse, algebra->blades, op);
  gann_term scaled = ex_div(e, split, EX(e, gann_scalar_product, algebra, versor, versor));
  gann_term inverse = EX(e, gann_stack_blades, scaled);
  return ex_result(out, e, EX(e, gann_geometric_mul, algebra, half, inverse));
}

// The largest finite sum of the magnitudes of a multivector's blades. Such sums bound products.
static gann_status largest_size(double *out, const gann_tensor *split) {
  *out = 0;
  if (gann_numel(split) == 0) return GANN_OK;
  GANN_EXPRESSION(e);
  GANN_AUTO gann_tensor finite = {0}, largest = {0};
  gann_term sizes = ex_sum(e, ex_unary(e, GANN_ABS, ex_constant(e, split)), 0);
  GANN_TRY(
      ex_result(&finite, e, ex_mask(e, sizes, ex_indicator_with(e, GANN_LT, sizes, INFINITY))));
  GANN_TRY(gann_norm(&largest, &finite, INFINITY, GANN_ALL_AXES));
  return gann_item(out, &largest);
}

// y becomes factor a (1 + y), or if `a` is y itself, y (factor + y).
static gann_status advance(gann_tensor *y, const gann_algebra *algebra, const gann_tensor *a,
                           double factor) {
  GANN_AUTO gann_tensor scaled = {0}, next = {0};
  GANN_TRY(gann_scale(&scaled, a, factor));
  GANN_TRY(gann_table_product(&next, algebra, GANN_GEOMETRIC_TABLE, a == y ? y : &scaled, y, NULL,
                              &scaled));
  gann_release(y);
  gann_move(y, &next);
  return GANN_OK;
}

// Scaling and squaring, which needs no case for the signature or for bivectors that are not simple.
// It works on y = e^x - 1: all elements are halved as often as the largest needs, and a small one
// would then lose its digits beside the 1.
gann_status gann_multivector_exp(gann_tensor *out, const gann_algebra *algebra,
                                 const gann_tensor *x) {
  GANN_TRY(gann_check_floating("exp", x));
  GANN_AUTO gann_tensor split = {0}, y = {0};
  GANN_TRY(gann_split_blades(&split, x, algebra->blades, "exp"));
  double size = 0;
  GANN_TRY(largest_size(&size, &split));
  int halvings = size < 0.5 ? 0 : ilogb(size) + 2;
  int degree = GANN_FOR_REAL(x->dtype, 8, 14); // Taylor's series reaches rounding error at size 1/2
  double scale = ldexp(1, -halvings), one[GANN_MAX_BLADES] = {1};
  GANN_TRY(gann_scale(&y, x, scale / degree));
  for (int n = degree - 1; n >= 1; n--) GANN_TRY(advance(&y, algebra, x, scale / n));
  for (int n = 0; n < halvings; n++) GANN_TRY(advance(&y, algebra, &y, 2));
  return map_blades(out, "exp", algebra, &y, NULL, GANN_ADD, one);
}
