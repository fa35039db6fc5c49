// The modulus, dropout's mask, and the table of layer kernels.

#include "cuda/common/kernel.cuh"

extern "C" {
#include "nn/layer_kernels.h"
}

namespace gann::layers {
namespace {

// In double precision, where float32's squares neither overflow nor vanish.
template <typename T> gann_status modulus_as(const gann_tensor *out, const gann_tensor *x) {
  T *moduli = data<T>(out);
  const T *values = data<T>(x);
  int64_t plane = gann_numel(out), count = gann_numel(x);
  return for_each(plane, [=] __device__(int64_t i) {
    double sum = 0;
    for (int64_t at = i; at < count; at += plane) sum += double(values[at]) * values[at];
    moduli[i] = T(sqrt(sum));
  });
}

template <typename T>
gann_status dropout_mask_as(const gann_tensor *mask, uint32_t threshold, T kept,
                            gann_random_key key) {
  T *factors = data<T>(mask);
  int64_t count = gann_numel(mask);
  return for_each(gann_ceil_div(count, 4), [=] __device__(int64_t block) {
    gann_random_bits bits = gann_philox(key, block);
#pragma unroll
    for (int word = 0; word < 4; word++)
      if (4 * block + word < count)
        factors[4 * block + word] = bits.words[word] < threshold ? 0 : kept;
  });
}

gann_status modulus(const gann_tensor *out, const gann_tensor *x) {
  return GANN_BY_REAL(x->dtype, modulus_as, out, x);
}

gann_status dropout_mask(const gann_tensor *mask, uint32_t threshold, double kept,
                         gann_random_key key) {
  return GANN_BY_REAL(mask->dtype, dropout_mask_as, mask, threshold, kept, key);
}

} // namespace

GANN_KERNEL(GANN_CUDA, gann_modulus_kernel, modulus);
GANN_KERNEL(GANN_CUDA, gann_dropout_mask_kernel, dropout_mask);

} // namespace gann::layers
