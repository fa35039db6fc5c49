// A geometric convolution as one real convolution, between mixes of the blades.
//
// A scheme's products fall into `parts` that share no form of x or y. Each part is a real
// convolution from `x_forms` times the inputs to `y_forms` times the outputs, and each becomes a
// group of the whole. The reduced scheme of the quaternions has eight parts of one form each; an
// algebra's own table is one part, with a form for each blade. The real tensors are
//   x       (cells, parts, groups, x_forms, inputs)
//   weight  (parts, groups, y_forms, outputs, taps, x_forms, inputs)
//   y       (cells, parts, groups, y_forms, outputs)
#pragma once

#include "cuda/common/runtime.h"

extern "C" {
#include "nn/linear_kernels.h"
}

namespace gann::linear {

// Names a form of a real tensor. A blade stands where the part would.
struct Slot {
  int part, y_form, x_form;
};

// A sparse matrix in device memory: a row's slot gets the sum of its terms.
struct Mix {
  struct alignas(16) Term {
    Slot slot;
    float factor;
  };
  struct Row {
    Slot slot;
    int first_term, end_term;
  };

  const Row *rows;
  const Term *terms;
  int row_count;
  bool is_identity; // of a single blade
};

struct Lowering {
  int parts, x_forms, y_forms;
  Mix to_forms[GANN_ROLES], to_blades[GANN_ROLES]; // each is the other's transpose
  // Magnitudes from this one up would reach blades that do not depend on them; 0 if none would.
  float unsafe;
  const gann_blade_term *terms; // of the product table, in device memory
  int term_count;
};

// Chooses the scheme. The lowering is made on first use, and lasts as long as the process.
gann_status lower(const Lowering **out, const gann_convolution *conv);

} // namespace gann::linear
