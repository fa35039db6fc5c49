// The order in which the GPU takes a circuit's nodes. It is made once for each circuit.
//
// A chain is a run of nodes, each the parent of the one before, that one block walks. A stage is
// one launch, whose chains need only earlier stages. Stage 0 has the nodes without children. Above
// it, a node extends the chain of its latest child unless another child ties with it, so that
// stages are Strahler numbers: even a circuit that is a long path takes a logarithmic number.
#pragma once

#include <vector>

#include "cuda/common/runtime.h"

// The driver sets a kernel's stack aside for every thread that the GPU can hold.
#define SPN_STACK_WIDTH 8

extern "C" {
#include "spn/descent.h"
#include "spn/kernels.h"
#include "spn/ranges.h"
}

namespace gann::spn {

struct Step {
  int32_t node;
  int32_t parent, position; // -1 for a root; which of the parent's children the node is
};

// Steps `first` to `end` - 1, from the bottom up.
struct Chain {
  int32_t first, end;
};

struct Stage {
  int32_t first_chain, chains;
  int32_t widest;  // the most channels that one of its nodes, or one of their children, has
  spn_node bottom; // of its last chain
};

struct Plan {
  std::vector<Stage> stages;
  int32_t sum_count = 0, widest_sum = 0;
  int32_t leaf_channels = 0; // the most that a leaf has

  Scratch<Step> steps;
  Scratch<Chain> chains;
  Scratch<int32_t> sums;       // the nodes that are sums
  Scratch<int64_t> leaf_flows; // the `flow` of each leaf's node
  // Column c's leaves are listed in `covers`, from cover_starts[c] to before cover_starts[c + 1].
  Scratch<int32_t> covers, cover_starts;
};

gann_status plan_of(const Plan **out, const gann_spn_model *model);

} // namespace gann::spn
