// The cross product.
#include "cuda/common/walk.cuh"
#include "cuda/tensor/kernels.h"

namespace gann::tensor {
namespace {

template <typename T>
gann_status cross_as(const gann_tensor *out, const gann_tensor *a, const gann_tensor *b, int axis) {
  Lines<3> lines({out, a, b}, axis);
  T *results = data<T>(out);
  const T *left = data<T>(a), *right = data<T>(b);
  return for_each(lines.elements(), [=] __device__(int64_t i) {
    Lines<3>::Place place = lines.at(i);
    int64_t next = (place.position + 1) % 3, last = (place.position + 2) % 3;
    results[lines.offset(place, 0, place.position)] =
        left[lines.offset(place, 1, next)] * right[lines.offset(place, 2, last)] -
        left[lines.offset(place, 1, last)] * right[lines.offset(place, 2, next)];
  });
}

gann_status cross(gann_tensor *out, const gann_tensor *a, const gann_tensor *b, int axis) {
  return GANN_BY_REAL(out->dtype, cross_as, out, a, b, axis);
}

} // namespace

GANN_KERNEL(GANN_CUDA, gann_cross, cross);

} // namespace gann::tensor
