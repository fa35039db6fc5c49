// The elementwise product by a table: a thread for each element of a result.
#include <initializer_list>

#include "cuda/common/reduce.cuh"

extern "C" {
#include "algebra/kernels.h"
}

namespace gann::algebra {
namespace {

// The derivative of the form by one role.
template <typename T> struct Derivative {
  gann_table_role wanted;
  const gann_table_entry *entries;
  const int *starts;
  const T *operands[GANN_TABLE_ROLES];
  int64_t size, channels; // of a plane

  // The sum of the terms of one plane of the result, at one element of the other tensors' planes.
  GANN_DEVICE T operator()(int64_t plane, int64_t element, int64_t channel) const {
    T sum = 0;
    for (int n = starts[plane]; n < starts[plane + 1]; n++) {
      gann_table_entry entry = entries[n];
      T term = entry.sign;
#pragma unroll
      for (int role = 0; role < GANN_PATH; role++)
        if (role != wanted) term *= operands[role][entry.planes[role] * size + element];
      if (wanted != GANN_PATH && operands[GANN_PATH])
        term *= operands[GANN_PATH][entry.planes[GANN_PATH] * channels + channel];
      sum += term;
    }
    return sum;
  }
};

template <typename T> gann_status differentiate(const gann_form *form, gann_table_role wanted) {
  const gann_table *table = form->table;
  const int64_t planes = table->planes[wanted], channels = form->inputs;
  const int64_t size = form->rows * channels;
  Scratch<gann_table_entry> entries;
  Scratch<int> starts;
  GANN_TRY(entries.allocate(table->count));
  GANN_TRY(starts.allocate(planes + 1));
  GANN_TRY(upload(entries.data, table->entries[wanted], entries.bytes));
  GANN_TRY(upload(starts.data, table->starts[wanted], starts.bytes));
  Derivative<T> terms = {wanted, entries.data, starts.data, {}, size, channels};
  for (int role = 0; role < GANN_TABLE_ROLES; role++)
    terms.operands[role] = data<T>(form->operands[role]);

  T *result = data<T>(form->results[wanted]);
  const T *addend = data<T>(form->addends[wanted]);
  if (wanted == GANN_PATH) {
    return sum_terms<T>(
        planes * channels, form->rows, false,
        [=] __device__(int64_t path, int64_t row) {
          int64_t channel = split_off(path, channels);
          return terms(path, row * channels + channel, channel);
        },
        [=] __device__(int64_t i, T sum) { result[i] = sum; });
  }
  // Neighbouring warps take the planes of the same elements, and so share their reads.
  return for_each(gann_round_up(size, WARP) * planes, [=] __device__(int64_t i) {
    int64_t lane = split_off(i, WARP), plane = split_off(i, planes), element = i * WARP + lane;
    if (element >= size) return;
    int64_t at = plane * size + element, row = element, channel = split_off(row, channels);
    result[at] = terms(plane, element, channel) + (addend ? addend[at] : T(0));
  });
}

} // namespace

gann_status product(const gann_form *form) {
  for (gann_table_role role : {GANN_LEFT, GANN_RIGHT, GANN_PRODUCT, GANN_PATH})
    if (form->results[role]) GANN_TRY(GANN_BY_REAL(form->dtype, differentiate, form, role));
  return GANN_OK;
}

GANN_KERNEL(GANN_CUDA, gann_table_product_kernel, product);

} // namespace gann::algebra
