// What the back ends supply for solving and factorising.
#pragma once

#include "core/backend.h"

// Each routine's arrays, for one matrix. It overwrites the first. An array that is "by columns"
// holds the transpose, so that each column is contiguous.
typedef enum gann_routine {
  // a (n, n) and pivots (n): a P = L U, where U has a unit diagonal. Step j exchanged columns j and
  // j + pivots[j]. A singular matrix leaves a zero on the diagonal.
  GANN_LU,
  // b (n, m), then GANN_LU's arrays, which are only read: b becomes a^-1 b, or a^-T b if
  // `transposed`. Without pivots, a is L alone.
  GANN_SUBSTITUTE,
  // A symmetric a (n, n) becomes L. Unless a is positive definite, L's diagonal gets a 0 or a NaN.
  GANN_CHOLESKY,
  // a (m, n) becomes Q; R (n, n). Both are by columns, and m >= n.
  GANN_QR,
  // A symmetric a (n, n) becomes its eigenvectors, by columns; the eigenvalues (n), ascending.
  GANN_EIGH,
  // a (m, n) becomes U; the singular values (n), descending; V (n, n). By columns, with m >= n.
  GANN_SVD
} gann_routine;

enum { GANN_ROUTINE_ARRAYS = 3 };

// A routine on each of `count` matrices. The arrays are contiguous, and none is empty.
typedef struct gann_routine_batch {
  gann_routine routine;
  gann_dtype dtype;
  int64_t count, n, m;
  bool transposed;
  void *arrays[GANN_ROUTINE_ARRAYS];  // NULL if absent
  int64_t sizes[GANN_ROUTINE_ARRAYS]; // the elements for each matrix
} gann_routine_batch;

typedef gann_status gann_routine_kernel(const gann_routine_batch *batch);

// The elements of scratch space that linalg/routines.h needs for each matrix.
GANN_FORMULA int64_t gann_routine_scratch(const gann_routine_batch *batch) {
  return batch->routine >= GANN_QR ? (batch->n + 1) * (batch->n + 1) : 0;
}

// Fails with `message` if x (matrices, values) holds a value that is not finite, or a zero when
// `nonzero`. A GPU raises it at the next wait.
typedef gann_status gann_require_kernel(const gann_tensor *x, bool nonzero, const char *message);
