// The CPU's kernels for norms and pools, and the loops that each has in a plain and a tuned form.
#pragma once

#include "cpu/cpu.h"
#include "nn/norm_math.h"

gann_status gann_cpu_norm(const gann_tensor *out, const gann_norm_call *call,
                          gann_norm_affine affine, const gann_tensor *running_mean,
                          const gann_tensor *running_spread);
gann_status gann_cpu_norm_backward(const gann_tensor *grad_x, gann_norm_affine grad_affine,
                                   const gann_norm_call *call, const gann_tensor *grad);

// A norm's input as (groups, n, pixels, channels), where a group is n coupled blades.
typedef struct gann_norm_data {
  const gann_norm_call *call;
  const gann_tensor *x; // the call's input, or what was picked from it
  int n;
  int64_t groups, pixels, channels;
  double *records;
} gann_norm_data;

static inline gann_norm_record gann_record_of(const gann_norm_data *data, int64_t group,
                                              int64_t channel) {
  return gann_norm_record_at(data->records, data->n, group * data->channels + channel);
}

// The four passes over the data; gann_norm_record says what they read and write. `grad` is the
// gradient of the rectified result, except that `correlate` first takes it through any `function`.
typedef struct gann_norm_passes {
  // Takes the forward sums in training. Also fills the call's `picked`, by the sign of `map`.
  gann_status (*measure)(const gann_norm_data *data);
  gann_status (*apply)(const gann_tensor *out, const gann_norm_data *data);
  gann_status (*correlate)(const gann_norm_data *data, const gann_tensor *grad);
  // If the call has `picked`, `grad` has that shape.
  gann_status (*propagate)(const gann_tensor *grad_x, const gann_norm_data *data,
                           const gann_tensor *grad);
} gann_norm_passes;

extern const gann_norm_passes gann_plain_norm_passes; // these fuse only the rectifier
GANN_DECLARE_VARIANTS(gann_norm_passes, gann_norm_passes);

typedef struct gann_pool_passes {
  gann_status (*forward)(const gann_tensor *out, const gann_tensor *winners,
                         const gann_pool_call *call, const gann_tensor *x, const gann_tensor *keys);
  gann_status (*backward)(const gann_tensor *grad_x, const gann_pool_call *call,
                          const gann_tensor *grad, const gann_tensor *winners);
} gann_pool_passes;

extern const gann_pool_passes gann_plain_pool_passes;
GANN_DECLARE_VARIANTS(gann_pool_passes, gann_pool_passes);
