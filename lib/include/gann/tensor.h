// The tensor: a strided view of counted storage.
//
// A gann_tensor is a value that its caller places, usually on the stack. Outputs lead the
// argument list and must be empty ({0}) on entry; release them whether or not the call succeeds.
// Inputs are borrowed. `const` covers the view, not the elements. Axes and indices count from 0,
// except in index tensors and messages, which count from 1.
#pragma once

#include "runtime.h"

enum { GANN_MAX_DIMS = 8 };

typedef enum gann_dtype { GANN_FLOAT32, GANN_FLOAT64, GANN_INT64, GANN_UINT8 } gann_dtype;

typedef struct gann_shape {
  int ndim;
  int64_t sizes[GANN_MAX_DIMS];
} gann_shape;

typedef struct gann_tensor gann_tensor;

#ifndef GANN_FFI // Lua sees gann_tensor_sizeof() opaque bytes
struct gann_tensor {
  struct gann_storage *storage; // NULL when empty or released
  int64_t offset;               // in elements, as are the strides
  gann_shape shape;
  int64_t strides[GANN_MAX_DIMS];
  gann_dtype dtype;
  gann_device device;
  struct gann_node *node; // where its gradient goes, if anywhere
  int output;             // which of that node's outputs it is
  uint64_t version;       // the storage's version that `node` describes
};
#endif

size_t gann_tensor_sizeof(void);

// Drops the tensor's references and leaves it empty. Harmless on an empty one.
void gann_release(gann_tensor *self);
// A second handle on the same elements and history.
void gann_alias(gann_tensor *out, const gann_tensor *x);

gann_status gann_empty(gann_tensor *out, const gann_shape *shape, gann_dtype dtype,
                       gann_device device);
gann_status gann_full(gann_tensor *out, const gann_shape *shape, double value, gann_dtype dtype,
                      gann_device device);
// A CPU tensor with a copy of `values`, in row-major order. Integer dtypes refuse other values.
gann_status gann_from_doubles(gann_tensor *out, const double *values, const gann_shape *shape,
                              gann_dtype dtype);
// The elements in row-major order, from any device.
gann_status gann_to_doubles(const gann_tensor *x, double *values);
gann_status gann_item(double *out, const gann_tensor *x);

bool gann_is_live(const gann_tensor *x);
int gann_ndim(const gann_tensor *x);
int64_t gann_size(const gann_tensor *x, int axis);
int64_t gann_stride(const gann_tensor *x, int axis);
int64_t gann_numel(const gann_tensor *x);
gann_dtype gann_dtype_of(const gann_tensor *x);
gann_device gann_device_of(const gann_tensor *x);
bool gann_is_contiguous(const gann_tensor *x);
// Whether both show the same elements of one storage in the same arrangement.
bool gann_is_same_view(const gann_tensor *a, const gann_tensor *b);
// Equal for views of one storage, while they live.
const void *gann_storage_id(const gann_tensor *x);
// The first element's address on its device; valid while `x` lives.
void *gann_data(const gann_tensor *x);
