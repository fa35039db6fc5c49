// What operations in place share.
#pragma once

#include "core/op.h"

// Whether a write of `operand`, which may be NULL, into `self` must be recorded.
bool gann_records_write(const gann_tensor *self, const gann_tensor *operand);

// Applies a call of the kind GANN_OVERWRITES, without its output, and gives `self` that history.
gann_status gann_record_write(gann_tensor *self, gann_call call);

// Counts a write that needs no recording, and gives `self` the terminal history that results from
// `first` and `second`, the tensors that its new elements depend on.
gann_status gann_begin_plain_write(const char *op, gann_tensor *self, const gann_tensor *target,
                                   const gann_tensor *first, const gann_tensor *second);
