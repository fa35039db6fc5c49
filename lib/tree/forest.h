// What the tree operations know of a forest.
#pragma once

#include "tree/kernels.h"

// The structure as int64 tensors on one device. kernels.h describes `starts` and `links`.
typedef struct gann_forest_tables {
  gann_tensor starts, links;
  gann_tensor padded_rows; // (nodes): each row's position among trees x length, counted from 1
} gann_forest_tables;

struct gann_forest {
  int64_t trees, nodes;
  int64_t length; // of a tree when padded
  // The CPU's tables always exist; another device's are copied on first use.
  gann_forest_tables tables[GANN_DEVICE_COUNT];
};

gann_status gann_forest_tables_on(const gann_forest_tables **out, const gann_forest *forest,
                                  gann_device device);

// Checks that `x` has a row for each node, and finds the tables on its device.
gann_status gann_forest_tables_for(const gann_forest_tables **out, const char *op,
                                   const gann_forest *forest, const gann_tensor *x);
