// Several processes, or ranks, that train one model. Until gann_join_ranks there is one.
//
// Every rank makes the same calls from gann_sum_over_ranks down, in the same order. Where they
// differ, or a rank has ended, the call fails on all of them, and none is left waiting.
#pragma once

#include "tensor.h"

// Joins the processes that an MPI launcher started with this one, and divides the machine's cores
// among them. Without a launcher, or with GANN_DISTRIBUTED=0, it loads nothing and does nothing.
gann_status gann_join_ranks(void);

int gann_rank_count(void);
// From 0, among all ranks and among those of this machine.
int gann_rank(void);
int gann_local_rank(void);

// Both work in place and record nothing. Small tensors travel together.
gann_status gann_sum_over_ranks(const gann_tensor *const *tensors, int count);
gann_status gann_copy_from_first_rank(const gann_tensor *const *tensors, int count);

typedef enum gann_batch_role {
  GANN_BATCH_APART,    // this rank's rows are a batch of their own
  GANN_BATCH_POOLED,   // the batch is the rows of all the ranks
  GANN_BATCH_STAND_IN, // the same, but this rank's count for nothing, and get no gradient
} gann_batch_role;

// Says what batch norms in training take their statistics over, going forward and backward. Unless
// the ranks are apart, each must run the same norms in the same order, and the gradients are right
// once they are summed over the ranks.
void gann_pool_batches(gann_batch_role role);

// A section is work that may fail on some ranks alone. A rank that ends one with a failure's
// message makes the others fail with it, at their next call. Within it, ranks may draw random
// numbers of their own; after it, their generators agree. Sections nest.
void gann_begin_section(bool own_random);
gann_status gann_end_section(const char *failure_or_null);
