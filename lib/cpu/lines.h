// The iterator of kernels that work along one axis: scans, extremes, sorts and softmax. It hands
// out panels of lines, copied if need be so that either the lines are contiguous or, for lines that
// are short or far-strided, neighbouring lines are, and each can have one lane of a vector.
#pragma once

#include "cpu/box.h"

enum { GANN_LINE_OPERANDS = 3 };

typedef struct gann_panel {
  int64_t length, width; // the length of an input's lines, and their number
  int64_t out_length;
  bool across; // whether neighbouring lines are contiguous, rather than each line
  // Stride 0 runs along a line, and stride 1 from line to line. The first is the output.
  gann_box boxes[GANN_LINE_OPERANDS];
  gann_dtype dtype; // of the inputs
  void *scratch;
} gann_panel;

typedef void gann_panel_visitor(const gann_panel *panel, const void *context);

typedef enum gann_panel_form {
  GANN_ANY_STRIDES, // nothing is copied
  GANN_ALONG,
  GANN_ALONG_OR_ACROSS,
} gann_panel_form;

typedef struct gann_line_job {
  // The tensors differ in size only in that `out` may be shorter on `axis`. `other` may be NULL.
  const gann_tensor *out, *x, *other;
  int axis;
  gann_panel_visitor *visit;
  const void *context;
  gann_panel_form form;
  int cost;              // for an element, as gann_threads_for counts work
  int64_t scratch_bytes; // for each thread
} gann_line_job;

gann_status gann_visit_lines(const gann_line_job *job);

// Element i of a line, for the plain visitors.
static inline void *gann_panel_at(const gann_panel *panel, int operand, int64_t line, int64_t i) {
  const gann_box *box = &panel->boxes[operand];
  return gann_box_row(box, line, 0) + i * box->stride[0] * box->item_size;
}

static inline double gann_panel_load(const gann_panel *panel, int operand, int64_t line,
                                     int64_t i) {
  return gann_load(gann_panel_at(panel, operand, line, i), panel->dtype, 0);
}

// For an output of the inputs' dtype.
static inline void gann_panel_store(const gann_panel *panel, int64_t line, int64_t i,
                                    double value) {
  gann_store(gann_panel_at(panel, 0, line, i), panel->dtype, 0, value);
}
