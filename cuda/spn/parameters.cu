// From parameters to tables, and from statistics back to gradients or to EM's new parameters. A
// thread takes one channel of a leaf, and a warp one channel of a sum, which can have many inputs.
#include "cuda/spn/formulas.cuh"

namespace gann::spn {
namespace {

enum { SUM_WARPS = 4, MOST_BLOCKS_PER_SUM = 64 };

template <typename Body>
__global__ void sums_kernel(const __grid_constant__ spn_model model, const int32_t *sums,
                            Body body) {
  const spn_node sum = model.graph.nodes[sums[blockIdx.x]];
  for (int c = blockIdx.y * SUM_WARPS + threadIdx.y; c < sum.channels; c += gridDim.y * SUM_WARPS)
    body(&model, &sum, c);
}

// Calls body(model, leaf or sum, channel) throughout the circuit.
template <typename Body> gann_status visit_channels(const gann_spn_model *circuit, Body body) {
  const Plan *plan = nullptr;
  GANN_TRY(plan_of(&plan, circuit));
  int64_t channels = plan->leaf_channels, count = circuit->host_graph->leaf_count * channels;
  GANN_TRY(
      apply_formula(circuit->on_device, count, [=] __device__(const spn_model *model, int64_t i) {
        int channel = split_off(i, channels);
        const spn_leaf leaf = model->graph.leaves[i];
        if (channel < leaf.channels) body(model, &leaf, channel);
      }));
  dim3 blocks(plan->sum_count,
              gann_min(gann_ceil_div(plan->widest_sum, SUM_WARPS), MOST_BLOCKS_PER_SUM));
  return launch(sums_kernel<Body>, {blocks, dim3(WARP, SUM_WARPS)}, circuit->on_device,
                plan->sums.data, body);
}

// Calls visit(i) for the calling lane's share of a sum's inputs.
template <typename Visit> GANN_DEVICE void for_inputs(const spn_node *sum, Visit visit) {
  for (int i = threadIdx.x; i < sum->inputs; i += WARP) visit(i);
}

GANN_DEVICE double total_of(const spn_node *sum, spn_array counts) {
  double total = 0;
  for_inputs(sum, [&](int i) { total += spn_get(counts, i); });
  return warp_reduce(total);
}

struct Prepare {
  GANN_DEVICE void operator()(const spn_model *model, const spn_leaf *leaf, int channel) const {
    spn_prepare_leaf(model, leaf, channel);
  }

  GANN_DEVICE void operator()(const spn_model *model, const spn_node *sum, int channel) const {
    spn_array logits = spn_sum_logits(model->parameters, sum, channel);
    spn_array table = spn_sum_table(model->tables, sum, channel);
    double top = -INFINITY, total = 0;
    for_inputs(sum, [&](int i) { top = fmax(top, spn_get(logits, i)); });
    top = warp_reduce(top, Max{});
    for_inputs(sum, [&](int i) { total += exp(spn_get(logits, i) - top); });
    double normalizer = top + log(warp_reduce(total));
    for_inputs(sum, [&](int i) { spn_set(table, i, exp(spn_get(logits, i) - normalizer)); });
    if (threadIdx.x == 0) spn_set(table, sum->inputs, normalizer);
  }
};

struct Gradient {
  spn_array out, statistics;

  GANN_DEVICE void operator()(const spn_model *model, const spn_leaf *leaf, int channel) const {
    spn_leaf_gradient(out, model, leaf, channel, statistics);
  }

  GANN_DEVICE void operator()(const spn_model *model, const spn_node *sum, int channel) const {
    spn_array weights = spn_sum_table(model->tables, sum, channel);
    spn_array counts = spn_sum_table(statistics, sum, channel);
    spn_array grad = spn_sum_logits(out, sum, channel);
    double total = total_of(sum, counts);
    for_inputs(sum,
               [&](int i) { spn_set(grad, i, spn_get(counts, i) - total * spn_get(weights, i)); });
  }
};

struct Maximize {
  spn_array statistics;
  double step, smoothing;

  GANN_DEVICE void operator()(const spn_model *model, const spn_leaf *leaf, int channel) const {
    spn_maximize_leaf(model, leaf, channel, statistics, step, smoothing);
  }

  GANN_DEVICE void operator()(const spn_model *model, const spn_node *sum, int channel) const {
    if (sum->fixed) return;
    spn_array weights = spn_sum_table(model->tables, sum, channel);
    spn_array counts = spn_sum_table(statistics, sum, channel);
    spn_array logits = spn_sum_logits(model->parameters, sum, channel);
    double total = total_of(sum, counts);
    for_inputs(sum, [&](int i) {
      spn_set(logits, i,
              spn_fit_logit(spn_get(weights, i), spn_get(counts, i), total, sum->inputs, step,
                            smoothing));
    });
    Prepare{}(model, sum, channel);
  }
};

struct Store {
  GANN_DEVICE void operator()(const spn_model *model, const spn_leaf *leaf, int channel) const {
    spn_store_leaf(model, leaf, channel);
  }

  GANN_DEVICE void operator()(const spn_model *, const spn_node *, int) const {}
};

} // namespace

gann_status prepare(const gann_spn_model *model) { return visit_channels(model, Prepare{}); }

gann_status gradient(const gann_tensor *out, const gann_spn_model *model,
                     const gann_tensor *statistics) {
  return visit_channels(model, Gradient{gann_spn_array(out), gann_spn_array(statistics)});
}

gann_status maximize(const gann_spn_model *model, const gann_tensor *statistics, double step,
                     double smoothing) {
  return visit_channels(model, Maximize{gann_spn_array(statistics), step, smoothing});
}

gann_status store(const gann_spn_model *model) { return visit_channels(model, Store{}); }

GANN_KERNEL(GANN_CUDA, gann_spn_store_kernel, store);
GANN_KERNEL(GANN_CUDA, gann_spn_prepare_kernel, prepare);
GANN_KERNEL(GANN_CUDA, gann_spn_gradient_kernel, gradient);
GANN_KERNEL(GANN_CUDA, gann_spn_maximize_kernel, maximize);

} // namespace gann::spn
