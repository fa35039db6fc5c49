// zReLU, which keeps the multivectors that have no negative blade.
#include "core/tensor.h"
#include "gann/layers.h"
#include "gann/ops.h"

gann_status gann_zrelu(gann_tensor *out, const gann_tensor *x, int blades) {
  GANN_TRY(gann_check_floating("ZReLU", x));
  GANN_AUTO gann_tensor split = {0}, least = {0}, zero = {0}, negative = {0}, kept = {0};
  GANN_TRY(gann_split_blades(&split, x, blades, "ZReLU"));
  gann_tensor first = gann_borrow_narrowed(&split, 0, 0, 1);
  gann_alias(&least, &first);
  for (int blade = 1; blade < blades; blade++) {
    gann_tensor next = gann_borrow_narrowed(&split, 0, blade, 1);
    GANN_AUTO gann_tensor so_far = {0};
    gann_move(&so_far, &least);
    GANN_TRY(gann_binary(&least, GANN_MINIMUM, &so_far, &next, 1));
  }
  GANN_TRY(gann_new_zeros(&zero, x, &(gann_shape){0}));
  GANN_TRY(gann_binary(&negative, GANN_LT, &least, &zero, 1)); // so a NaN is kept
  GANN_TRY(gann_where(&kept, &negative, &zero, &split));
  return gann_reshape(out, &kept, &x->shape);
}
