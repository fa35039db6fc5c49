// The equivariant linear layer and products: checks, and the choice of a table.
#include <inttypes.h>

#include "algebra/bilinear.h"
#include "equivariant/checks.h"
#include "gann/equivariant.h"

int gann_algebra_grades(const gann_algebra *algebra) { return algebra->tables->grading.grades; }

int gann_algebra_paths(const gann_algebra *algebra) {
  return gann_table_of(algebra, GANN_GEOMETRIC_TABLE)->planes[GANN_PATH];
}

int gann_algebra_linear_maps(const gann_algebra *algebra) {
  return gann_table_of(algebra, GANN_PROJECTIVE_TABLE)->planes[GANN_RIGHT];
}

static gann_status check_matrices(const char *op, const gann_tensor *x, const gann_tensor *weight,
                                  int count) {
  GANN_TRY(gann_check_alike(op, x, weight));
  GANN_CHECK(weight->shape.ndim == 3 && gann_size(weight, 0) == count && gann_size(weight, 2) > 0,
             "%s: the weight is %s, but must be %d matrices of (outputs, inputs)", op,
             GANN_SIZES(weight), count);
  GANN_CHECK(gann_channels_of(x) == gann_size(weight, 2),
             "%s: the input is %s, but its last axis must have %" PRId64 " channels", op,
             GANN_SIZES(x), gann_size(weight, 2));
  return GANN_OK;
}

gann_status gann_equivariant_linear(gann_tensor *out, const gann_algebra *algebra,
                                    const gann_tensor *x, const gann_tensor *weight,
                                    const gann_tensor *bias_or_null,
                                    const gann_tensor *addend_or_null) {
  const char *op = "equivariant.Linear";
  GANN_TRY(gann_check_multivectors(op, algebra, x));
  int64_t maps = weight->shape.ndim > 0 ? gann_size(weight, 0) : 0;
  gann_table_kind kind = maps == 1                              ? GANN_TIED_TABLE
                         : maps == gann_algebra_grades(algebra) ? GANN_BY_GRADE_TABLE
                                                                : GANN_PROJECTIVE_TABLE;
  GANN_TRY(check_matrices(op, x, weight, gann_table_of(algebra, kind)->planes[GANN_RIGHT]));
  if (bias_or_null)
    GANN_TRY(
        gann_check_parameter(op, "the bias", bias_or_null, x, GANN_SHAPE(gann_size(weight, 1))));
  return gann_table_linear(out, algebra, kind, x, weight, bias_or_null, addend_or_null);
}

static gann_status check_factors(const char *op, const gann_algebra *algebra, const gann_tensor *x,
                                 const gann_tensor *y) {
  GANN_TRY(gann_check_multivectors(op, algebra, x));
  GANN_TRY(gann_check_alike(op, x, y));
  return gann_check_shape(op, "the second input", y, &x->shape);
}

gann_status gann_equivariant_product(gann_tensor *out, const gann_algebra *algebra,
                                     const gann_tensor *x, const gann_tensor *y,
                                     const gann_tensor *weight, const gann_tensor *addend_or_null) {
  const char *op = "equivariant.Product";
  GANN_TRY(check_factors(op, algebra, x, y));
  GANN_TRY(gann_check_per_channel(op, "the weight", weight, x, gann_algebra_paths(algebra)));
  return gann_table_product(out, algebra, GANN_GEOMETRIC_TABLE, x, y, weight, addend_or_null);
}

// The product with its paths kept apart, and then a linear map that sums over paths and channels.
gann_status gann_equivariant_full_product(gann_tensor *out, const gann_algebra *algebra,
                                          const gann_tensor *x, const gann_tensor *y,
                                          const gann_tensor *weight) {
  const char *op = "equivariant.FullProduct";
  GANN_TRY(check_factors(op, algebra, x, y));
  GANN_TRY(check_matrices(op, x, weight, gann_algebra_paths(algebra)));
  GANN_AUTO gann_tensor by_path = {0};
  GANN_TRY(gann_table_product(&by_path, algebra, GANN_BY_PATH_TABLE, x, y, NULL, NULL));
  return gann_table_linear(out, algebra, GANN_PATH_SUM_TABLE, &by_path, weight, NULL, NULL);
}
