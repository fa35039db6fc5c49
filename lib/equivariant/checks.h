// The checks that the equivariant layers share. Messages name `op`, and call a parameter `what`.
#pragma once

#include <inttypes.h>

#include "algebra/algebra.h"

static inline int64_t gann_channels_of(const gann_tensor *x) {
  return x->shape.sizes[x->shape.ndim - 1];
}

static inline gann_status gann_check_multivectors(const char *op, const gann_algebra *algebra,
                                                  const gann_tensor *x) {
  GANN_TRY(gann_check_floating(op, x));
  GANN_CHECK(x->shape.ndim >= 2 && x->shape.sizes[0] % algebra->blades == 0,
             "%s: the input is %s, but must be (%d blades x rows, channels)", op, GANN_SIZES(x),
             algebra->blades);
  return GANN_OK;
}

static inline gann_status gann_check_parameter(const char *op, const char *what,
                                               const gann_tensor *parameter, const gann_tensor *x,
                                               const gann_shape *shape) {
  GANN_TRY(gann_check_alike(op, x, parameter));
  return gann_check_shape(op, what, parameter, shape);
}

// For a parameter of (count, channels), or with a count of 0, of (channels).
static inline gann_status gann_check_per_channel(const char *op, const char *what,
                                                 const gann_tensor *parameter, const gann_tensor *x,
                                                 int count) {
  int64_t channels = parameter->shape.ndim > 0 ? gann_channels_of(parameter) : gann_channels_of(x);
  GANN_CHECK(gann_channels_of(x) == channels,
             "%s: the input is %s, but its last axis must have %" PRId64 " channels", op,
             GANN_SIZES(x), channels);
  return gann_check_parameter(op, what, parameter, x,
                              count ? GANN_SHAPE(count, channels) : GANN_SHAPE(channels));
}
