// The linear map by a table: one cuBLAS product for each run of planes that share a weight.
#include <initializer_list>

#include "cuda/common/blas.h"
#include "cuda/common/kernel.cuh"

extern "C" {
#include "algebra/kernels.h"
}

namespace gann::algebra {
namespace {

// How many entries, from the first, have one weight and sign and take consecutive planes.
int run_length(const gann_table_entry *entries, int count) {
  auto continues = [&](int n) {
    const int16_t *first = entries[0].planes, *own = entries[n].planes;
    return entries[n].sign == entries[0].sign && own[GANN_RIGHT] == first[GANN_RIGHT] &&
           own[GANN_LEFT] == first[GANN_LEFT] + n && own[GANN_PRODUCT] == first[GANN_PRODUCT] + n;
  };
  int length = 1;
  while (length < count && continues(length)) length++;
  return length;
}

template <typename T>
gann_status add_run(const gann_form *form, gann_table_role wanted, const gann_table_entry &entry,
                    int length) {
  const int64_t rows = length * form->rows, inputs = form->inputs, outputs = form->outputs;
  const int64_t plane_sizes[] = {form->rows * inputs, outputs * inputs, form->rows * outputs};
  const T *at[GANN_PATH];
  for (int role = 0; role < GANN_PATH; role++)
    at[role] = data<T>(role == wanted ? form->results[role] : form->operands[role]) +
               entry.planes[role] * plane_sizes[role];

  Scratch<T> negated;
  if (entry.sign < 0) {
    gann_table_role role = wanted == GANN_RIGHT ? GANN_LEFT : GANN_RIGHT;
    int64_t count = role == GANN_LEFT ? rows * inputs : outputs * inputs;
    GANN_TRY(negated.allocate(count));
    const T *from = at[role];
    T *to = negated.data;
    GANN_TRY(for_each(count, [=] __device__(int64_t i) { to[i] = -from[i]; }));
    at[role] = to;
  }

  Matrices x = {at[GANN_LEFT], inputs}, weight = {at[GANN_RIGHT], inputs};
  Matrices y = {at[GANN_PRODUCT], outputs};
  auto transposed = [](Matrices m) { return Matrices{m.data, 1, m.row_stride}; };
  Gemm product =
      wanted == GANN_PRODUCT ? Gemm{form->dtype, rows, outputs, inputs, x, transposed(weight), y}
      : wanted == GANN_LEFT  ? Gemm{form->dtype, rows, inputs, outputs, y, weight, x}
                             : Gemm{form->dtype, outputs, inputs, rows, transposed(y), x, weight};
  product.accumulate = true;
  return gemm(product);
}

template <typename T> gann_status differentiate(const gann_form *form, gann_table_role wanted) {
  T *result = data<T>(form->results[wanted]);
  const T *addend = data<T>(form->addends[wanted]), *bias = data<T>(form->bias);
  const int64_t outputs = form->outputs, biased = bias ? form->rows * outputs : 0;
  if (addend != result || bias) {
    GANN_TRY(for_each(gann_numel(form->results[wanted]), [=] __device__(int64_t i) {
      result[i] = (addend ? addend[i] : T(0)) + (i < biased ? bias[i % outputs] : T(0));
    }));
  }
  const gann_table_entry *entries = form->table->entries[GANN_RIGHT];
  for (int n = 0, length = 0; n < form->table->count; n += length) {
    length = run_length(entries + n, form->table->count - n);
    GANN_TRY(add_run<T>(form, wanted, entries[n], length));
  }
  return GANN_OK;
}

} // namespace

gann_status linear(const gann_form *form) {
  for (gann_table_role role : {GANN_LEFT, GANN_RIGHT, GANN_PRODUCT})
    if (form->results[role]) GANN_TRY(GANN_BY_REAL(form->dtype, differentiate, form, role));
  return GANN_OK;
}

GANN_KERNEL(GANN_CUDA, gann_table_linear_kernel, linear);

} // namespace gann::algebra
