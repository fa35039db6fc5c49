// The CUDA back end. Its settings need no GPU, and hold from the next operation on.
#pragma once

#include "precision.h"
#include "tensor.h"

// The GPU's precision.
gann_status gann_set_product_precision(gann_precision precision);
gann_precision gann_product_precision(void);

// How many float32 convolutions cuDNN has declined, each of which took a product for each tap.
gann_status gann_cuda_fallbacks(int64_t *count);

// Kernels skip bad data, and the next read fails. Until then, optimizers take no steps.
//
// Counts an element of x as bad where the mask is 0 or, without a mask, if it is not finite. "{}"
// in the message stands for the first such element.
gann_status gann_cuda_expect(const gann_tensor *x, const gann_tensor *valid_or_null,
                             const char *message);
// A uint8 on the GPU: whether the work queued so far found bad data that no read has reported.
gann_status gann_cuda_found_bad_data(gann_tensor *out);
