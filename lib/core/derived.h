// A cache of tensors that are derived from others, such as a weight packed for a kernel. An entry
// lasts until its source is written to or freed. Any thread may use it.
#pragma once

#include "core/tensor.h"

enum { GANN_RECIPE_WORDS = 16 };

typedef struct gann_recipe {
  // Allocates and fills `out`.
  gann_status (*make)(gann_tensor *out, const gann_tensor *source, const void *context);
  // A hash of the source's elements. It shows the writes through gann_data, which nothing counts.
  uint64_t (*fingerprint)(const gann_tensor *source);
  int64_t key[GANN_RECIPE_WORDS]; // all that `make` reads from its context
} gann_recipe;

// The recipe's result for a contiguous source, which the caller must not write to. It is kept from
// the second request on, so weights that change at each step take no more memory.
gann_status gann_derive(gann_tensor *out, const gann_tensor *source, const gann_recipe *recipe,
                        const void *context);

// Promises that no write to x's storage will go uncounted. What is derived from it is then kept at
// once, and used with no look at its elements.
gann_status gann_seal(const gann_tensor *x);

// For a storage that is being freed.
void gann_forget_derived(const gann_storage *storage);
void gann_forget_all_derived(void);
