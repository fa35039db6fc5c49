// The kernels for circuits, which lib/spn/kernels.h describes.
#pragma once

#include "cuda/spn/plan.h"

namespace gann::spn {

gann_status prepare(const gann_spn_model *model);
gann_status gradient(const gann_tensor *out, const gann_spn_model *model,
                     const gann_tensor *statistics);
gann_status maximize(const gann_spn_model *model, const gann_tensor *statistics, double step,
                     double smoothing);

gann_status forward(const gann_tensor *out, gann_tensor *workspace_or_null,
                    const gann_spn_pass *pass);
gann_status backward(const gann_tensor *statistics, const gann_tensor *x_grad_or_null,
                     const gann_tensor *flows_or_null, const gann_spn_pass *pass,
                     const gann_tensor *workspace, const gann_tensor *grad);

gann_status complete(const gann_tensor *out, const gann_tensor *scores, const gann_spn_pass *pass,
                     const gann_tensor *log_prior, bool most_probable);
gann_status summarize(const gann_tensor *out, const gann_spn_pass *pass, const gann_tensor *flows,
                      const gann_tensor *points_or_null);

} // namespace gann::spn
