// Keeping the ranks in step.
#pragma once

#include "distributed/transport.h"
#include "gann/distributed.h"

const gann_world *gann_the_world(void);

// As gann_pool_batches has set it for this thread.
gann_batch_role gann_batch_role_now(void);

// Comes before any data travels. Fails on every rank unless all of them have come here with one
// signature, which is a digest of what they are about to do.
gann_status gann_meet(uint64_t signature);

// Passes on the status of a transfer. One that failed has left the others in the middle of it, so
// this rank never communicates again.
gann_status gann_end_transfer(gann_status status);
