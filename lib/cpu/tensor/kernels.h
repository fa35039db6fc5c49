// The CPU's tensor kernels that other kernels call; ops/kernels.h has their contracts.
#pragma once

#include "cpu/walk.h"
#include "ops/kernels.h"

gann_status gann_cpu_fill(const gann_tensor *out, double value);
gann_status gann_cpu_copy(const gann_tensor *out, const gann_tensor *x);
