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

// Gives lane 0 the result over all its lanes, which are `spacing` threads apart.
template <typename Reducer, typename Value>
GANN_DEVICE Value combine_lanes(const Reducer &reducer, Value *values, Value value, int lane,
                                int lanes, int spacing) {
  for (int half = lanes / 2; half > 0; half /= 2) {
    if (lane >= half && lane < 2 * half) values[threadIdx.x] = value;
    __syncthreads(); // the upper half has written
    if (lane < half) value = reducer.combine(value, values[threadIdx.x + half * spacing]);
  }
  return value;
}

// Where several blocks share a result, each leaves its part in `partials`, (gridDim.y, results),
// and the last to finish combines them.
template <typename Reducer, typename Value = typename Reducer::Value>
__global__ void reduce_kernel(const __grid_constant__ Reducer reducer, ReductionPlan plan,
                              Value *partials, unsigned *arrivals) {
  __shared__ Value values[BLOCK];
  int thread = threadIdx.x, lanes = plan.lanes, columns = BLOCK / lanes;
  int lane = plan.runs_inward ? thread % lanes : thread / columns;
  int column = plan.runs_inward ? thread / lanes : thread % columns;
  int spacing = plan.runs_inward ? 1 : columns;
  int64_t result = int64_t{blockIdx.x} * columns + column;
  bool exists = result < plan.results;

  Value value = reducer.identity();
  if (exists) {
    auto place = locate(reducer, result);
#pragma unroll 2
    for (int64_t i = blockIdx.y * lanes + lane; i < plan.length; i += gridDim.y * lanes)
      value = reducer.combine(value, reducer.load(place, i));
  }
  value = combine_lanes(reducer, values, value, lane, lanes, spacing);
  if (partials) {
    if (exists && lane == 0) partials[blockIdx.y * plan.results + result] = value;
    if (!arrives_last(arrivals + blockIdx.x, gridDim.y)) return;
    value = reducer.identity();
#pragma unroll 2
    for (unsigned part = lane; exists && part < gridDim.y; part += lanes)
      value = reducer.combine(value, partials[part * plan.results + result]);
    value = combine_lanes(reducer, values, value, lane, lanes, spacing);
  }
  if (exists && lane == 0) reducer.store(result, value);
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
  constexpr int64_t LEAST_PER_PART = 16, MOST_PARTS = 32; // for each lane
  if (results == 0) return GANN_OK;
  ReductionPlan plan = plan_reduction(results, length, runs_inward);
  unsigned blocks = blocks_for(results, BLOCK / plan.lanes);
  int64_t parts = gann_min(BUSY_BLOCKS / blocks, length / (plan.lanes * LEAST_PER_PART));
  parts = gann_max(gann_min(parts, plan.lanes * MOST_PARTS), 1);
  Scratch<Value> partials;
  if (parts > 1) GANN_TRY(partials.allocate(results * parts));
  return launch(reduce_kernel<Reducer>, {dim3(blocks, parts)}, reducer, plan, partials.data,
                arrival_counters());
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
