// The elementwise product by a table. One comb of every plane is copied to a buffer, where a factor
// also has its negative. Each entry is then a multiply-add between two places in that buffer.
#include "cpu/algebra/combs.h"
#include "cpu/algebra/variants.h"

typedef struct buffered_plane {
  vec teeth[2][TEETH]; // as it is, and negated
} buffered_plane;

typedef struct job {
  const gann_table *table;
  const real *operands[GANN_PATH], *addends[GANN_PATH];
  real *results[GANN_PATH];
  combing plan;
  const vec *weights;      // (phases, paths), or NULL
  vec *path_sums;          // (parts, phases, paths), or NULL
  buffered_plane *buffers; // (parts, the planes of all three roles)
} job;

// What a thread needs for one comb.
typedef struct workspace {
  buffered_plane *planes[GANN_PATH];
  const vec *weights;
  vec *path_sums;
} workspace;

GANN_INLINE void fill_buffer(const job *j, buffered_plane *buffer, gann_table_role role, comb c,
                             bool whole) {
  const real *plane = j->operands[role];
  for (int p = 0; plane && p < j->table->planes[role]; p++) {
    FOR_TEETH(t) {
      vec v = tooth_fetch(plane + p * j->plan.size, c, t, whole);
      buffer[p].teeth[0][t] = v;
      if (role != GANN_PRODUCT) buffer[p].teeth[1][t] = -v;
    }
  }
}

// The derivative by one role. A path's gradient has the same terms, times that role's own operand.
GANN_INLINE void sweep(const job *j, const workspace *w, gann_table_role wanted, comb c,
                       bool weighs, bool sums_paths) {
  const gann_table_role first = wanted == GANN_PRODUCT ? GANN_LEFT : GANN_PRODUCT;
  const gann_table_role second = wanted == GANN_RIGHT ? GANN_LEFT : GANN_RIGHT;
  const buffered_plane *firsts = w->planes[first], *seconds = w->planes[second];
  const gann_table_entry *entries = j->table->entries[wanted], *entry = entries;
  const int planes = j->table->planes[wanted], *starts = j->table->starts[wanted];
  const int64_t size = j->plan.size;
  const vec *weights = w->weights;
  const real *addend = j->addends[wanted];
  real *result = j->results[wanted];
  vec *path_sums = w->path_sums;
  const bool whole = is_whole(c);
  for (int p = 0; p < planes; p++) {
    vec sum[TEETH] = {0}, own[TEETH] = {0};
    if (sums_paths) FOR_TEETH(t) own[t] = w->planes[wanted][p].teeth[0][t];
    for (const gann_table_entry *end = entries + starts[p + 1]; entry < end; entry++) {
      const vec *a = firsts[entry->planes[first]].teeth[0];
      const vec *b = seconds[entry->planes[second]].teeth[entry->sign < 0];
      vec weight = weighs ? weights[entry->planes[GANN_PATH]] : (vec){0}, path_sum = {0};
      FOR_TEETH(t) {
        vec term = a[t] * b[t];
        sum[t] += weighs ? weight * term : term;
        path_sum = t == 0 ? own[t] * term : path_sum + own[t] * term;
      }
      if (sums_paths) path_sums[entry->planes[GANN_PATH]] += path_sum;
    }
    if (!result) continue;
    if (whole) {
      if (addend) FOR_TEETH(t) sum[t] += tooth_fetch(addend + p * size, c, t, true);
      FOR_TEETH(t) tooth_store(result + p * size, c, t, sum[t], true);
    } else {
      vec kept[TEETH];
      FOR_TEETH(t) kept[t] = sum[t];
      for (int t = 0; t < TEETH; t++) {
        if (addend) kept[t] += tooth_load(addend + p * size, c, t, false);
        tooth_store(result + p * size, c, t, kept[t], false);
      }
    }
  }
}

GANN_INLINE void sweep_if_wanted(const job *j, const workspace *w, gann_table_role role, comb c) {
  bool sums_paths = role == GANN_LEFT && j->path_sums;
  if (sums_paths)
    sweep(j, w, role, c, true, true);
  else if (j->results[role] && j->weights)
    sweep(j, w, role, c, true, false);
  else if (j->results[role])
    sweep(j, w, role, c, false, false);
}

static void multiply_part(const job *j, int64_t part) {
  const int *planes = j->table->planes, paths = planes[GANN_PATH];
  workspace w;
  w.planes[GANN_LEFT] =
      j->buffers + part * (planes[GANN_LEFT] + planes[GANN_RIGHT] + planes[GANN_PRODUCT]);
  w.planes[GANN_RIGHT] = w.planes[GANN_LEFT] + planes[GANN_LEFT];
  w.planes[GANN_PRODUCT] = w.planes[GANN_RIGHT] + planes[GANN_RIGHT];
  vec *sums = j->path_sums ? j->path_sums + part * j->plan.phases * paths : NULL;
  if (sums) memset(sums, 0, j->plan.phases * paths * sizeof *sums);
  FOR_COMBS(c, &j->plan, part) {
    w.weights = j->weights ? j->weights + c.phase * paths : NULL;
    w.path_sums = sums ? sums + c.phase * paths : NULL;
    for (gann_table_role role = 0; role < GANN_PATH; role++) {
      if (is_whole(c))
        fill_buffer(j, w.planes[role], role, c, true);
      else
        fill_buffer(j, w.planes[role], role, c, false);
    }
    sweep_if_wanted(j, &w, GANN_LEFT, c);
    sweep_if_wanted(j, &w, GANN_RIGHT, c);
    sweep_if_wanted(j, &w, GANN_PRODUCT, c);
  }
}

static gann_status run(const gann_form *form) {
  const int *planes = form->table->planes, paths = planes[GANN_PATH];
  job j = {.table = form->table,
           .plan = plan_combs(form->rows, form->inputs, form->table->count / 4 + 1)};
  for (gann_table_role role = 0; role < GANN_PATH; role++) {
    j.operands[role] = gann_data_or_null(form->operands[role]);
    j.addends[role] = gann_data_or_null(form->addends[role]);
    j.results[role] = gann_data_or_null(form->results[role]);
  }
  const int64_t spread = j.plan.phases * paths;
  GANN_AUTO_FREE buffered_plane *buffers = NULL;
  GANN_AUTO_FREE vec *weights = NULL, *path_sums = NULL;
  GANN_ALLOC(buffers, (int64_t)j.plan.parts *
                          (planes[GANN_LEFT] + planes[GANN_RIGHT] + planes[GANN_PRODUCT]));
  if (form->results[GANN_PATH]) GANN_ALLOC(path_sums, j.plan.parts * spread);
  if (form->operands[GANN_PATH] || path_sums) GANN_ALLOC(weights, spread);
  if (form->operands[GANN_PATH])
    spread_channels(weights, gann_data(form->operands[GANN_PATH]), paths, &j.plan);
  else if (weights) // the sweep for the paths' gradient alone discards what it weighs
    memset(weights, 0, spread * sizeof *weights);
  j.buffers = buffers;
  j.weights = weights;
  j.path_sums = path_sums;
  GANN_PARALLEL_FOR(j.plan.parts, part, j.plan.parts, multiply_part(&j, part));
  if (path_sums) collect_channels(gann_data(form->results[GANN_PATH]), path_sums, paths, &j.plan);
  return GANN_OK;
}

const gann_form_variant GANN_VARIANT(gann_table_product) = {run};
