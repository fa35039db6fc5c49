// A norm's passes over the data, one multivector at a time and in double precision.
#include <string.h>

#include "cpu/layers/layers.h"

// The coupled blades of one channel of one pixel.
typedef struct site {
  gann_norm_record record;
  int64_t first, stride; // of its elements
  double slope;
  double centred[GANN_MAX_BLADES], result[GANN_MAX_BLADES]; // before the rectifier
  double grad[GANN_MAX_BLADES];                             // of that result
} site;

typedef void site_function(const site *s, const gann_tensor *out);

static double rectify(double sign, double value, double slope) {
  if (sign <= 0) return slope == 0 ? 0 : slope * value;
  return value;
}

static void load_site(site *s, const gann_tensor *x, const gann_tensor *grad) {
  gann_norm_record r = s->record;
  for (int i = 0; i < r.n; i++)
    s->centred[i] = gann_load(gann_data(x), x->dtype, s->first + i * s->stride) - r.centre[i];
  for (int i = 0; i < r.n; i++) {
    s->result[i] = r.shift[i];
    for (int j = 0; j < r.n; j++) s->result[i] += r.map[i * r.n + j] * s->centred[j];
    double g = grad ? gann_load(gann_data(grad), grad->dtype, s->first + i * s->stride) : 0;
    s->grad[i] = rectify(s->result[i], g, s->slope);
  }
}

static gann_status visit(site_function *function, const gann_tensor *out,
                         const gann_norm_data *data, const gann_tensor *grad) {
  site s = {.stride = data->pixels * data->channels, .slope = data->call->options.negative_slope};
  for (int64_t group = 0; group < data->groups; group++)
    for (int64_t channel = 0; channel < data->channels; channel++) {
      s.record = gann_record_of(data, group, channel);
      if (!out) memset(s.record.sum, 0, sizeof(double) * data->n * (data->n + 1));
      for (int64_t pixel = 0; pixel < data->pixels; pixel++) {
        s.first = group * data->n * s.stride + pixel * data->channels + channel;
        load_site(&s, data->x, grad);
        function(&s, out);
      }
    }
  return GANN_OK;
}

static void add_sums(const site *s, const double *v) {
  gann_norm_record r = s->record;
  for (int i = 0; i < r.n; i++) {
    r.sum[i] += v[i];
    for (int j = 0; j < r.n; j++) r.outer[i * r.n + j] += v[i] * s->centred[j];
  }
}

static void measure_site(const site *s, const gann_tensor *out) {
  (void)out;
  add_sums(s, s->centred);
}

static void correlate_site(const site *s, const gann_tensor *out) {
  (void)out;
  add_sums(s, s->grad);
}

static void apply_site(const site *s, const gann_tensor *out) {
  for (int i = 0; i < s->record.n; i++)
    gann_store(gann_data(out), out->dtype, s->first + i * s->stride,
               rectify(s->result[i], s->result[i], s->slope));
}

static void propagate_site(const site *s, const gann_tensor *out) {
  gann_norm_record r = s->record;
  for (int i = 0; i < r.n; i++) {
    double total = r.drift[i];
    for (int j = 0; j < r.n; j++)
      total += r.map[j * r.n + i] * s->grad[j] + r.feedback[i * r.n + j] * s->centred[j];
    gann_store(gann_data(out), out->dtype, s->first + i * s->stride, total);
  }
}

static gann_status measure(const gann_norm_data *data) {
  return visit(measure_site, NULL, data, NULL);
}

static gann_status apply(const gann_tensor *out, const gann_norm_data *data) {
  return visit(apply_site, out, data, NULL);
}

static gann_status correlate(const gann_norm_data *data, const gann_tensor *grad) {
  return visit(correlate_site, NULL, data, grad);
}

static gann_status propagate(const gann_tensor *grad_x, const gann_norm_data *data,
                             const gann_tensor *grad) {
  return visit(propagate_site, grad_x, data, grad);
}

const gann_norm_passes gann_plain_norm_passes = {measure, apply, correlate, propagate};
