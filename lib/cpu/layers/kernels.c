// The CPU's layer kernels.
#include "cpu/layers/layers.h"

static bool norm_fuses(void) { return gann_kernel_level() != GANN_PLAIN; }

static const gann_pool_passes *pool_passes(gann_dtype dtype) {
  if (gann_kernel_level() == GANN_PLAIN) return &gann_plain_pool_passes;
  return GANN_PICK(gann_pool_passes, dtype);
}

static gann_status pool(const gann_tensor *out, const gann_tensor *winners,
                        const gann_pool_call *call, const gann_tensor *x, const gann_tensor *keys) {
  return pool_passes(x->dtype)->forward(out, winners, call, x, keys);
}

static gann_status pool_backward(const gann_tensor *grad_x, const gann_pool_call *call,
                                 const gann_tensor *grad, const gann_tensor *winners) {
  return pool_passes(grad->dtype)->backward(grad_x, call, grad, winners);
}

// In double precision, where float32's squares neither overflow nor vanish.
static inline double modulus_of(const void *values, gann_dtype dtype, int64_t first, int64_t plane,
                                int64_t count) {
  double sum = 0;
  for (int64_t at = first; at < count; at += plane) {
    double value = gann_load(values, dtype, at);
    sum += value * value;
  }
  return sqrt(sum);
}

static gann_status modulus(const gann_tensor *out, const gann_tensor *x) {
  void *moduli = gann_data(out);
  const void *values = gann_data(x);
  gann_dtype dtype = x->dtype;
  int64_t plane = gann_numel(out), count = gann_numel(x);
  GANN_PARALLEL_FOR(gann_threads_for(count), i, plane,
                    gann_store(moduli, dtype, i, modulus_of(values, dtype, i, plane, count)));
  return GANN_OK;
}

static gann_status dropout_mask(const gann_tensor *mask, uint32_t threshold, double kept,
                                gann_random_key key) {
  void *data = gann_data(mask);
  int64_t count = gann_numel(mask);
  const double values[] = {0, kept};
#pragma omp parallel for num_threads(gann_team_for(8 * count))
  for (int64_t first = 0; first < count; first += 4) {
    gann_random_bits bits = gann_philox(key, (uint64_t)first / 4);
    for (int word = 0; word < 4 && first + word < count; word++)
      gann_store(data, mask->dtype, first + word, values[bits.words[word] >= threshold]);
  }
  return GANN_OK;
}

GANN_KERNEL(GANN_CPU, gann_norm_fuses_pooling_kernel, norm_fuses);
GANN_KERNEL(GANN_CPU, gann_norm_fuses_steps_kernel, norm_fuses);
GANN_KERNEL(GANN_CPU, gann_pool_kernel, pool);
GANN_KERNEL(GANN_CPU, gann_pool_backward_kernel, pool_backward);
GANN_KERNEL(GANN_CPU, gann_modulus_kernel, modulus);
GANN_KERNEL(GANN_CPU, gann_dropout_mask_kernel, dropout_mask);
