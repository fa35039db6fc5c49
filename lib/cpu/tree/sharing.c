#include "cpu/tree/sharing.h"

#include "cpu/tasks.h"

gann_tree_shares gann_share_trees(const gann_tensor *starts, int64_t work) {
  enum { MOST_RANGES = 16, FEWEST_TREES = 4 }; // for a thread, and in a range
  const int64_t trees = gann_numel(starts) - 1, threads = gann_min(trees, gann_threads_for(work));
  const int64_t each = gann_max(1, gann_min(MOST_RANGES, trees / (threads * FEWEST_TREES)));
  return (gann_tree_shares){gann_data(starts), trees, threads > 1 ? threads * each : 1,
                            (int)threads};
}

// The first tree whose middle lies in a range of the rows, or after it.
static int64_t first_tree(const gann_tree_shares *s, int64_t range) {
  const int64_t row = range * s->starts[s->trees] / s->ranges;
  int64_t low = 0, high = s->trees;
  while (low < high) {
    const int64_t tree = (low + high) / 2;
    if (s->starts[tree] + s->starts[tree + 1] < 2 * row)
      low = tree + 1;
    else
      high = tree;
  }
  return low;
}

typedef struct job {
  gann_tree_shares shares;
  gann_tree_work *work;
  void *context;
} job;

static void run_range(void *context, int64_t range) {
  const job *j = context;
  const int64_t end = first_tree(&j->shares, range + 1);
  for (int64_t tree = first_tree(&j->shares, range); tree < end; tree++)
    j->work(j->context, range, tree);
}

void gann_for_each_tree(gann_tree_shares shares, gann_tree_work *work, void *context) {
  gann_run_tasks(shares.threads, shares.ranges, run_range, &(job){shares, work, context});
}
