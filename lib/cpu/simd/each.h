// The loop of a visitor whose operands are contiguous `real`s.
#pragma once

#include "cpu/simd/vec.h"
#include "cpu/walk.h"

// Stores `expression` for each vector of the run's operand 0. In it, INPUT(i) is the vector of
// operand i, with zeros past the run's end.
#define STORE_EACH(shared_run, expression)                                                         \
  do {                                                                                             \
    const gann_run own = *(shared_run); /* which the stores cannot change */                       \
    for (int64_t at = 0; at < own.count; at += LANES)                                              \
      vec_store_up_to((real *)own.data[0] + at, expression, own.count - at);                       \
  } while (0)

#define INPUT(operand) vec_load_up_to((const real *)own.data[operand] + at, own.count - at)
