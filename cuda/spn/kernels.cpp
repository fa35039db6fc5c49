#include "cuda/spn/kernels.h"

extern "C" const gann_spn_kernels gann_cuda_spn_kernels = {
    .prepare = gann::spn::prepare,
    .forward = gann::spn::forward,
    .backward = gann::spn::backward,
    .gradient = gann::spn::gradient,
    .maximize = gann::spn::maximize,
    .complete = gann::spn::complete,
    .summarize = gann::spn::summarize,
};
