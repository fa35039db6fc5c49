// The tuned variants of the kernels that apply a table.
#pragma once

#include "algebra/kernels.h"
#include "cpu/cpu.h"

typedef struct gann_form_variant {
  gann_status (*run)(const gann_form *form);
} gann_form_variant;

GANN_DECLARE_VARIANTS(gann_form_variant, gann_table_product);
GANN_DECLARE_VARIANTS(gann_form_variant, gann_table_linear);

static inline void *gann_data_or_null(const gann_tensor *x) { return x ? gann_data(x) : NULL; }
