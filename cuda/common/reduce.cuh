// Many reductions at once, in an order that depends on their sizes alone.
//
// A Reducer says what to reduce, with a plain type Value and these device methods:
//   Value identity()
//   Value load(int64_t result, int64_t position)
//   Value combine(Value, Value)
//   void store(int64_t result, Value)
// If it also has `locate(int64_t result)`, `load` gets what that returns in place of the result.
#pragma once

#include "cuda/common/kernel.cuh"

namespace gann {

// Each result gets `lanes` threads in each of gridDim.y blocks.
struct ReductionPlan {
  int64_t results, length;
  int lanes;        // a power of two
  bool runs_inward; // whether a result's lanes are neighbouring threads
};

template <typename Reducer> GANN_DEVICE auto locate(const Reducer &reducer, int64_t result) {
  if constexpr (requires { reducer.locate(result); })
    return reducer.locate(result);
  else
    return result;
}

// Reads `partials` rather than loading, and writes `next_partials` rather than storing, where they
// are given. Both are (results, parts).
template <typename Reducer, typename Value = typename Reducer::Value>
__global__ void reduce_kernel(const __grid_constant__ Reducer reducer, ReductionPlan plan,
                              const Value *partials, Value *next_partials) {
  __shared__ Value values[BLOCK];
  int thread = threadIdx.x, lanes = plan.lanes, columns = BLOCK / lanes;
  int lane = plan.runs_inward ? thread % lanes : thread / columns;
  int column = plan.runs_inward ? thread / lanes : thread % columns;
  int64_t result = int64_t{blockIdx.x} * columns + column;
  bool exists = result < plan.results;

  Value value = reducer.identity();
  int64_t first = blockIdx.y * lanes + lane, step = gridDim.y * lanes;
  if (exists && partials) {
#pragma unroll 1
    for (int64_t i = first; i < plan.length; i += step)
      value = reducer.combine(value, partials[result * plan.length + i]);
  } else if (exists) {
    auto place = locate(reducer, result);
#pragma unroll 2
    for (int64_t i = first; i < plan.length; i += step)
      value = reducer.combine(value, reducer.load(place, i));
  }
  for (int half = lanes / 2; half > 0; half /= 2) {
    if (lane >= half && lane < 2 * half) values[thread] = value;
    __syncthreads(); // the upper half has written
    if (lane < half)
      value = reducer.combine(value, values[thread + half * (plan.runs_inward ? 1 : columns)]);
  }
  if (!exists || lane != 0) return;
  if (next_partials)
    next_partials[result * gridDim.y + blockIdx.y] = value;
  else
    reducer.store(result, value);
}

inline ReductionPlan plan_reduction(int64_t results, int64_t length, bool runs_inward) {
  // Where results lie side by side, up to a warp of them shares each read.
  int64_t columns = runs_inward ? 1 : gann_min(results, WARP), least_per_lane = 4;
  int lanes = 1;
  while (2 * lanes * columns <= BLOCK && lanes * least_per_lane < length &&
         (runs_inward || lanes * results < BUSY_BLOCKS * BLOCK))
    lanes *= 2;
  return {results, length, lanes, runs_inward};
}

// Reduces `length` positions for each of `results`. `runs_inward` says that a result's positions,
// rather than the results, are neighbours in memory.
template <typename Reducer>
gann_status reduce(const Reducer &reducer, int64_t results, int64_t length, bool runs_inward) {
  using Value = typename Reducer::Value;
  constexpr int64_t LEAST_PER_PART = 16; // positions for each lane
  auto kernel = reduce_kernel<Reducer>;
  if (results == 0) return GANN_OK;
  ReductionPlan plan = plan_reduction(results, length, runs_inward);
  unsigned blocks = blocks_for(results, BLOCK / plan.lanes);
  unsigned parts = gann_min(BUSY_BLOCKS / blocks, length / (plan.lanes * LEAST_PER_PART));
  if (parts <= 1) return launch(kernel, {blocks}, reducer, plan, nullptr, nullptr);

  Scratch<Value> partials;
  GANN_TRY(partials.allocate(results * parts));
  GANN_TRY(launch(kernel, {dim3(blocks, parts)}, reducer, plan, nullptr, partials.data));
  plan = plan_reduction(results, parts, true);
  blocks = blocks_for(results, BLOCK / plan.lanes);
  return launch(kernel, {blocks}, reducer, plan, partials.data, nullptr);
}

template <typename T, typename Term, typename Store> struct TermSum {
  using Value = T;
  Term load;
  Store store;
  GANN_DEVICE T identity() const { return 0; }
  GANN_DEVICE T combine(T a, T b) const { return a + b; }
};

// The usual case, from device lambdas: calls store(result, the sum of term(result, position)).
template <typename T, typename Term, typename Store>
gann_status sum_terms(int64_t results, int64_t length, bool runs_inward, const Term &term,
                      const Store &store) {
  return reduce(TermSum<T, Term, Store>{term, store}, results, length, runs_inward);
}

} // namespace gann
