// The geometric convolution, as one real convolution for each term of the algebra's table.
#include "cuda/tensor/kernels.h"
#include "cuda/common/convolution.h"

namespace gann {
namespace {

gann_tensor viewed_as(const gann_tensor *x, const gann_shape &shape) {
  gann_tensor view = gann_borrow(x);
  view.shape = shape;
  gann_contiguous_strides(view.strides, &shape);
  return view;
}

// A weight as (filters, taps, inputs), which is cuDNN's order. Only the view moves.
gann_tensor taps_first(const gann_tensor *weight, const gann_convolution *conv) {
  int64_t taps = conv->rows.taps * conv->columns.taps;
  gann_tensor view =
      viewed_as(weight, {3, {gann_numel(weight) / (taps * conv->inputs), taps, conv->inputs}});
  view.strides[1] = 1;
  view.strides[2] = taps;
  return view;
}

// Overwrites the tensor that has the role `target`, from the other two.
gann_status contract(const gann_convolution *conv, gann_role target, const gann_tensor *x,
                     const gann_tensor *weight, const gann_tensor *y) {
  const gann_tensor *tensors[GANN_ROLES] = {x, weight, y};
  const Convolution::Result results[] = {Convolution::X, Convolution::WEIGHT, Convolution::Y};
  Convolution real = {y->dtype,      conv->batch, conv->groups,  conv->inputs,
                      conv->outputs, conv->rows,  conv->columns, results[target]};
  real.accumulate = true;
  GANN_TRY(tensor::fill(tensors[target], 0));
  gann_blade_term terms[GANN_MAX_BLADE_TERMS];
  for (int n = 0, count = gann_conv_terms(terms, conv); n < count; n++) {
    auto blade = [&](gann_role role, int64_t size) {
      return data<char>(tensors[role]) + terms[n].blade[role] * size * gann_dtype_size(y->dtype);
    };
    real.x = blade(GANN_ROLE_X, real.x_size());
    real.weight = blade(GANN_ROLE_W, real.weight_size());
    real.y = blade(GANN_ROLE_Y, real.y_size());
    real.scale = terms[n].sign;
    GANN_TRY(convolve(real));
  }
  return GANN_OK;
}

// y as (blades, cells, filters), and a bias as (blades, 1, filters).
gann_tensor by_filter(const gann_tensor *x, const gann_convolution *conv, int64_t cells) {
  return viewed_as(x, {3, {conv->y_blades, cells, conv->groups * conv->outputs}});
}

int64_t output_cells(const gann_convolution *conv) {
  return conv->batch * conv->rows.output * conv->columns.output;
}

gann_status forward(const gann_tensor *y, const gann_convolution *conv, const gann_tensor *x,
                    const gann_tensor *weight, const gann_tensor *bias_or_null) {
  gann_tensor reordered = taps_first(weight, conv);
  Temporary filters;
  GANN_TRY(gann_contiguous(&filters, &reordered));
  GANN_TRY(contract(conv, GANN_ROLE_Y, x, &filters, y));
  if (bias_or_null) {
    gann_tensor sums = by_filter(y, conv, output_cells(conv));
    gann_tensor bias = by_filter(bias_or_null, conv, 1);
    bias = gann_borrow_expanded(&bias, &sums.shape);
    GANN_TRY(tensor::binary(&sums, GANN_ADD, &sums, &bias, 1));
  }
  gann_unary_function rectifier = {GANN_RECTIFY, conv->slope, 0};
  return conv->slope == 1 ? GANN_OK : tensor::unary(y, &rectifier, y);
}

gann_status backward(const gann_conv_grads *grads, const gann_convolution *conv,
                     const gann_tensor *grad_y, const gann_tensor *x, const gann_tensor *weight,
                     const gann_tensor *y) {
  Temporary rectified, filters, grad_filters;
  if (y) {
    gann_unary_function rectifier = {GANN_RECTIFY, conv->slope, 0};
    gann_tensor grad = viewed_as(grad_y, y->shape);
    GANN_TRY(gann_new(&rectified, y, &y->shape));
    GANN_TRY(tensor::unary_backward(&rectified, &rectifier, &grad, y));
    grad_y = &rectified;
  }
  if (grads->x) {
    gann_tensor reordered = taps_first(weight, conv);
    GANN_TRY(gann_contiguous(&filters, &reordered));
    GANN_TRY(contract(conv, GANN_ROLE_X, grads->x, &filters, grad_y));
  }
  if (grads->weight) {
    gann_tensor reordered = taps_first(grads->weight, conv);
    GANN_TRY(gann_new(&grad_filters, grad_y, &reordered.shape));
    GANN_TRY(contract(conv, GANN_ROLE_W, x, &grad_filters, grad_y));
    GANN_TRY(tensor::copy(&reordered, &grad_filters));
  }
  if (!grads->bias) return GANN_OK;
  gann_tensor sums = by_filter(grads->bias, conv, 1);
  gann_tensor terms = by_filter(grad_y, conv, output_cells(conv));
  if (conv->y_blades < conv->algebra->blades) GANN_TRY(tensor::fill(grads->bias, 0));
  return tensor::accumulate(&sums, GANN_REDUCE_SUM, &terms);
}

} // namespace

extern "C" const gann_linear_kernels gann_cuda_linear_kernels = {forward, backward};

} // namespace gann
