// The back ends' kernels for the bilinear maps of algebra/table.h.
//
// A table defines a multilinear form: the sum over its entries of the sign times a plane of each
// role's tensor. The form's derivative by the PRODUCT tensor is the map itself. With the map's
// gradient as that tensor, its derivatives by the others are their gradients. So one kernel does a
// forward pass, a whole backward pass, or any higher derivative.
#pragma once

#include "algebra/table.h"

// Tensors are listed by role, and are contiguous and not empty.
typedef struct gann_form {
  const gann_table *table;
  const gann_tensor *operands[GANN_TABLE_ROLES]; // NULL if no result needs it
  const gann_tensor *results[GANN_TABLE_ROLES];  // the derivatives that are wanted
  // Added to a result that is not of weights, if not NULL. It may be the result itself.
  const gann_tensor *addends[GANN_TABLE_ROLES];
  const gann_tensor *bias; // (outputs), or NULL: added to the first plane of the PRODUCT result
  gann_dtype dtype;
  int64_t rows, inputs, outputs;
} gann_form;

// Planes multiply elementwise. They are (rows, inputs), except that those of PATH are (inputs).
// Without a PATH operand the weights are 1.
typedef gann_status gann_table_product_kernel(const gann_form *form);

// PRODUCT (rows, outputs) = LEFT (rows, inputs) times the transpose of RIGHT (outputs, inputs).
typedef gann_status gann_table_linear_kernel(const gann_form *form);
