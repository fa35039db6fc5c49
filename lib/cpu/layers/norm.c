// A norm's steps, in order: passes over the data, with a little algebra for each channel between.
#include <string.h>

#include "core/memory.h"
#include "cpu/layers/layers.h"
#include "nn/norm_steps.h"

static const gann_norm_passes *passes_for(const gann_norm_call *call) {
  if (gann_kernel_level() == GANN_PLAIN && !call->picked && !call->function)
    return &gann_plain_norm_passes;
  return GANN_PICK(gann_norm_passes, call->x->dtype);
}

static gann_norm_data data_of(const gann_norm_call *call, const gann_tensor *x,
                              const gann_norm_job *job) {
  int64_t pixels = gann_numel(x) / call->options.blades / job->channels;
  return (gann_norm_data){call, x, job->n, job->groups, pixels, job->channels, job->records};
}

static void for_each_channel(const gann_norm_job *job, void (*step)(gann_norm_channel)) {
  int64_t count = job->groups * job->channels;
  GANN_PARALLEL_FOR(gann_threads_for(count * job->n * job->n * (job->n + 32)), index, count,
                    step(gann_norm_channel_at(job, index)));
}

gann_status gann_cpu_norm(const gann_tensor *out, const gann_norm_call *call,
                          gann_norm_affine affine, const gann_tensor *running_mean,
                          const gann_tensor *running_spread) {
  const gann_norm_passes *passes = passes_for(call);
  gann_norm_job job = gann_norm_job_of(call, affine, gann_data(call->records));
  // The statistics move in copies, so that a call which fails can be repeated.
  size_t mean_bytes = gann_numel(running_mean) * gann_dtype_size(running_mean->dtype);
  size_t spread_bytes = gann_numel(running_spread) * gann_dtype_size(running_spread->dtype);
  GANN_AUTO_FREE char *moved = NULL;
  GANN_ALLOC(moved, mean_bytes + spread_bytes);
  job.running_mean = memcpy(moved, gann_data(running_mean), mean_bytes);
  job.running_spread = memcpy(moved + mean_bytes, gann_data(running_spread), spread_bytes);
  for_each_channel(&job, gann_norm_start);
  if (call->ranks) GANN_TRY(call->ranks->pool_centres(&job, call->records));
  gann_norm_data data = data_of(call, call->x, &job);
  if (call->options.training || call->picked) GANN_TRY(passes->measure(&data));
  if (call->ranks) GANN_TRY(call->ranks->pool_sums(&job, call->records));
  for_each_channel(&job, gann_norm_finish);
  gann_norm_data winners = data_of(call, call->picked ? call->picked : call->x, &job);
  GANN_TRY(passes->apply(out, &winners));
  memcpy(gann_data(running_mean), job.running_mean, mean_bytes);
  memcpy(gann_data(running_spread), job.running_spread, spread_bytes);
  return GANN_OK;
}

gann_status gann_cpu_norm_backward(const gann_tensor *grad_x, gann_norm_affine grad_affine,
                                   const gann_norm_call *call, const gann_tensor *grad) {
  const gann_norm_passes *passes = passes_for(call);
  GANN_AUTO gann_tensor records = {0};
  GANN_TRY(gann_new(&records, call->records, &call->records->shape));
  memcpy(gann_data(&records), gann_data(call->records), gann_numel(&records) * sizeof(double));
  gann_norm_job job = gann_norm_job_of(call, grad_affine, gann_data(&records));

  // Only a window's winner has a gradient, so the sums need no other pixel.
  gann_norm_data winners = data_of(call, call->picked ? call->picked : call->x, &job);
  GANN_TRY(passes->correlate(&winners, grad));
  if (call->ranks) GANN_TRY(call->ranks->pool_sums(&job, &records));
  for_each_channel(&job, gann_norm_finish_backward);
  gann_norm_data data = data_of(call, call->x, &job);
  return grad_x ? passes->propagate(grad_x, &data, call->function ? call->grad_sum : grad)
                : GANN_OK;
}

GANN_KERNEL(GANN_CPU, gann_norm_kernel, gann_cpu_norm);
GANN_KERNEL(GANN_CPU, gann_norm_backward_kernel, gann_cpu_norm_backward);
