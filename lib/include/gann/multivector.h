// Functions on tensors of multivectors, whose blades are stacked on the first axis. Two operands
// have as many axes as each other, and their samples broadcast. All are differentiable to any
// order.
#pragma once

#include "linear.h"

// The part of one grade, with zeros in the other blades.
gann_status gann_grade_part(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *x,
                            int grade);
gann_status gann_reverse_blades(gann_tensor *out, const gann_algebra *algebra,
                                const gann_tensor *x);
// The Hodge dual, reverse(x) I. Where the pseudoscalar I squares to 0 it is the right complement
// instead, by which a blade times its dual is I.
gann_status gann_dual(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *x);

// Of the product of grades i and j, these keep grade i + j and grade |i - j|.
gann_status gann_outer_product(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *a,
                               const gann_tensor *b);
gann_status gann_inner_product(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *a,
                               const gann_tensor *b);
// The join: dual(dual(a) ^ dual(b)).
gann_status gann_regressive_product(gann_tensor *out, const gann_algebra *algebra,
                                    const gann_tensor *a, const gann_tensor *b);

// These two give real numbers: the scalar part of reverse(a) b, and the root of the magnitude of
// that for a = b = x. The norm's gradient is 0 where the norm is.
gann_status gann_scalar_product(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *a,
                                const gann_tensor *b);
gann_status gann_multivector_norm(gann_tensor *out, const gann_algebra *algebra,
                                  const gann_tensor *x);

// x times real numbers, of a sample's shape.
gann_status gann_scale_multivectors(gann_tensor *out, const gann_algebra *algebra,
                                    const gann_tensor *x, const gann_tensor *factors);

// v x / v for an even versor v. For an odd one, the odd grades of x change sign first, so that a
// vector v reflects.
gann_status gann_sandwich(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *versor,
                          const gann_tensor *x);
// e^x, which for a bivector is a rotor. Reads the largest magnitude on the host.
gann_status gann_multivector_exp(gann_tensor *out, const gann_algebra *algebra,
                                 const gann_tensor *x);
