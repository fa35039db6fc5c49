// gann's C interface. gann/tensor.h states the rules of ownership.
#ifndef GANN_H
#define GANN_H

#ifdef __cplusplus
extern "C" {
#endif

#include "gann/autograd.h"
#include "gann/cuda.h"
#include "gann/distributed.h"
#include "gann/equivariant.h"
#include "gann/fourier.h"
#include "gann/group_norm.h"
#include "gann/io.h"
#include "gann/layers.h"
#include "gann/linalg.h"
#include "gann/linear.h"
#include "gann/loss.h"
#include "gann/multivector.h"
#include "gann/onnx.h"
#include "gann/ops.h"
#include "gann/optim.h"
#include "gann/precision.h"
#include "gann/program.h"
#include "gann/rearrange.h"
#include "gann/runtime.h"
#include "gann/sequence.h"
#include "gann/sets.h"
#include "gann/spn.h"
#include "gann/t7.h"
#include "gann/tensor.h"
#include "gann/tree.h"

#ifdef __cplusplus
}
#endif

#endif
