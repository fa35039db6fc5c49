// Layers that commute with an algebra's rotations and reflections.
//
// x is (N B, ..., channels), and x^k is its part of grade k. `grades` counts those that the algebra
// has. q(x) is the scalar part of reverse(x) x, and |x| is (q(x)^2 + 1e-16)^(1/4). An addend has
// the result's shape, and is added on the way.
#pragma once

#include "linear.h"

int gann_algebra_grades(const gann_algebra *algebra);
// How many triples of grades (i, j, k) there are for which (x^i y^j)^k is not always 0.
int gann_algebra_paths(const gann_algebra *algebra);
// The grades, and if just one basis vector e0 squares to 0, the maps e0 x^k too.
int gann_algebra_linear_maps(const gann_algebra *algebra);

// y[o]^k = the sum over c of weight[k, o, c] x[c]^k, plus bias[o] on the scalar. The weight has a
// matrix for all grades, for each grade, or for each of the algebra's linear maps.
gann_status gann_equivariant_linear(gann_tensor *out, const gann_algebra *algebra,
                                    const gann_tensor *x, const gann_tensor *weight,
                                    const gann_tensor *bias_or_null,
                                    const gann_tensor *addend_or_null);

// z[c]^k = the sum over the paths (i, j, k), in ascending order, of weight[path, c] (x[c]^i
// y[c]^j)^k.
gann_status gann_equivariant_product(gann_tensor *out, const gann_algebra *algebra,
                                     const gann_tensor *x, const gann_tensor *y,
                                     const gann_tensor *weight, const gann_tensor *addend_or_null);
// The same, summed over c with weight (paths, out, in).
gann_status gann_equivariant_full_product(gann_tensor *out, const gann_algebra *algebra,
                                          const gann_tensor *x, const gann_tensor *y,
                                          const gann_tensor *weight);

// sigmoid(a s + b) x^k, where s is the scalar itself for k = 0, and else q(x^k). a and b are
// (grades, channels).
gann_status gann_equivariant_gate(gann_tensor *out, const gann_algebra *algebra,
                                  const gann_tensor *x, const gann_tensor *a, const gann_tensor *b);
// x^k / (sigmoid(a) (|x^k| - 1) + 1 + 1e-6), with a of (grades, channels).
gann_status gann_equivariant_grade_norm(gann_tensor *out, const gann_algebra *algebra,
                                        const gann_tensor *x, const gann_tensor *a);
// a u / (the mean over the channels of |u| + 1e-6), where u = factor x and a is (channels).
gann_status gann_equivariant_layer_norm(gann_tensor *out, const gann_algebra *algebra,
                                        const gann_tensor *x, const gann_tensor *a, double factor);
