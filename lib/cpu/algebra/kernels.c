// The plain kernels that apply a table, and the choice between them and the tuned ones.
#include "core/memory.h"
#include "cpu/algebra/variants.h"

// Adds one entry's terms to the derivative by `wanted`.
static void add_entry(double *sums, const gann_form *form, const gann_table_entry *entry,
                      gann_table_role wanted, bool is_linear) {
  const int64_t rows = form->rows, inputs = form->inputs, outputs = form->outputs;
  const int16_t *plane = entry->planes;
  for (int64_t row = 0; row < rows; row++)
    for (int64_t c = 0; c < inputs; c++)
      for (int64_t o = is_linear ? 0 : c; o < (is_linear ? outputs : c + 1); o++) {
        int64_t right_row =
            is_linear ? plane[GANN_RIGHT] * outputs + o : plane[GANN_RIGHT] * rows + row;
        int64_t at[] = {(plane[GANN_LEFT] * rows + row) * inputs + c, right_row * inputs + c,
                        (plane[GANN_PRODUCT] * rows + row) * outputs + o,
                        plane[GANN_PATH] * inputs + c};
        double term = entry->sign;
        for (gann_table_role role = 0; role <= GANN_PATH; role++)
          if (role != wanted && form->operands[role])
            term *= gann_load(gann_data(form->operands[role]), form->dtype, at[role]);
        sums[at[wanted]] += term;
      }
}

static gann_status plain_derivative(const gann_form *form, gann_table_role wanted, bool is_linear) {
  const gann_tensor *addend = form->addends[wanted];
  const int64_t count = gann_numel(form->results[wanted]);
  GANN_AUTO_FREE double *sums = NULL;
  GANN_ALLOC(sums, count);
  for (int64_t i = 0; i < count; i++) {
    sums[i] = addend ? gann_load(gann_data(addend), form->dtype, i) : 0;
    if (form->bias && i < form->rows * form->outputs)
      sums[i] += gann_load(gann_data(form->bias), form->dtype, i % form->outputs);
  }
  for (int n = 0; n < form->table->count; n++)
    add_entry(sums, form, &form->table->entries[wanted][n], wanted, is_linear);
  for (int64_t i = 0; i < count; i++)
    gann_store(gann_data(form->results[wanted]), form->dtype, i, sums[i]);
  return GANN_OK;
}

static gann_status plain(const gann_form *form, bool is_linear) {
  for (gann_table_role role = 0; role <= GANN_PATH; role++)
    if (form->results[role]) GANN_TRY(plain_derivative(form, role, is_linear));
  return GANN_OK;
}

static gann_status product(const gann_form *form) {
  if (gann_kernel_level() == GANN_PLAIN) return plain(form, false);
  return GANN_PICK(gann_table_product, form->dtype)->run(form);
}

static gann_status linear(const gann_form *form) {
  if (gann_kernel_level() == GANN_PLAIN) return plain(form, true);
  return GANN_PICK(gann_table_linear, form->dtype)->run(form);
}

GANN_KERNEL(GANN_CPU, gann_table_product_kernel, product);
GANN_KERNEL(GANN_CPU, gann_table_linear_kernel, linear);
