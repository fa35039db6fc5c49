// Derives the grades, the dual and the sparse tables from an algebra's product table.
#include "algebra/table.h"

#include <stdlib.h>
#include <string.h>

#include "core/memory.h"

enum { MAX_GRADES = GANN_MAX_VECTORS + 1, MAX_PATHS = MAX_GRADES * MAX_GRADES * MAX_GRADES };

int gann_blade_grade(const gann_algebra *algebra, int blade) {
  return (int)strlen(algebra->names[blade]);
}

static void find_grades(gann_grading *grading, const gann_algebra *algebra) {
  for (int grade = 0; grade < MAX_GRADES; grade++) {
    for (int blade = 0; blade < algebra->blades; blade++) {
      if (gann_blade_grade(algebra, blade) != grade) continue;
      grading->grade_of[blade] = (int8_t)grading->grades;
      grading->metric[blade] =
          (int8_t)(gann_reversal_sign(grade) * algebra->table[blade][blade].sign);
      grading->by_grade[grading->blades++] = (int8_t)blade;
    }
    if (grading->blades > grading->starts[grading->grades])
      grading->starts[++grading->grades] = (int8_t)grading->blades;
  }
}

static gann_unit_product outer(const gann_algebra *algebra, int left, int right) {
  gann_unit_product unit = algebra->table[left][right];
  int sum = gann_blade_grade(algebra, left) + gann_blade_grade(algebra, right);
  return gann_blade_grade(algebra, unit.blade) == sum ? unit : (gann_unit_product){0};
}

// A subalgebra has a dual only if each of its blades has a complement in its highest one.
static void find_duals(gann_tables *tables, const gann_algebra *algebra) {
  const gann_grading *grading = &tables->grading;
  int top = (int)grading->by_grade[algebra->blades - 1], found = 0;
  for (int blade = 0; blade < algebra->blades; blade++)
    for (int other = 0; other < algebra->blades; other++) {
      gann_unit_product unit = outer(algebra, blade, other);
      if (unit.sign == 0 || unit.blade != top) continue;
      int sign = unit.sign * (grading->metric[top] ? grading->metric[blade] : 1);
      tables->duals[blade] = (gann_unit_product){(int8_t)other, (int8_t)sign};
      found++;
    }
  tables->has_dual = found == algebra->blades;
}

static gann_unit_product join(const gann_algebra *algebra, int left, int right) {
  const gann_unit_product *duals = algebra->tables->duals;
  gann_unit_product meet = outer(algebra, duals[left].blade, duals[right].blade);
  int sign = duals[left].sign * duals[right].sign * meet.sign * duals[meet.blade].sign;
  return (gann_unit_product){duals[meet.blade].blade, (int8_t)(sign * algebra->tables->has_dual)};
}

static gann_unit_product multiply(const gann_algebra *algebra, gann_table_kind kind, int left,
                                  int right) {
  gann_unit_product unit = algebra->table[left][right], zero = {0};
  int i = gann_blade_grade(algebra, left), j = gann_blade_grade(algebra, right);
  switch (kind) {
  case GANN_OUTER_TABLE: return outer(algebra, left, right);
  case GANN_INNER_TABLE: return gann_blade_grade(algebra, unit.blade) == abs(i - j) ? unit : zero;
  case GANN_JOIN_TABLE: return join(algebra, left, right);
  case GANN_SCALAR_TABLE:
    return left == right ? (gann_unit_product){0, algebra->tables->grading.metric[left]} : zero;
  case GANN_TWISTED_TABLE:
    return (gann_unit_product){unit.blade, (int8_t)(i * j % 2 ? -unit.sign : unit.sign)};
  default: return unit;
  }
}

// A table in the making. Its planes are keys, which `compact` turns into consecutive numbers.
typedef struct draft {
  int count;
  struct {
    int planes[GANN_TABLE_ROLES], sign;
  } entries[GANN_MAX_BLADES * GANN_MAX_BLADES];
  int16_t ranks[GANN_MAX_BLADES * MAX_PATHS];
} draft;

static void add_entry(draft *list, int left, int right, int product, int path, int sign) {
  if (sign == 0) return;
  memcpy(list->entries[list->count].planes, (int[]){left, right, product, path},
         sizeof list->entries->planes);
  list->entries[list->count++].sign = sign;
}

static int count_planes(const draft *list, gann_table_role role) {
  int count = 0;
  for (int n = 0; n < list->count; n++)
    count = (int)gann_max(count, list->entries[n].planes[role] + 1);
  return count;
}

// Replaces each of a role's keys by its rank among those in use.
static void compact(draft *list, gann_table_role role) {
  int keys = count_planes(list, role);
  memset(list->ranks, 0, keys * sizeof *list->ranks);
  for (int n = 0; n < list->count; n++) list->ranks[list->entries[n].planes[role]] = 1;
  for (int key = 1; key < keys; key++)
    list->ranks[key] = (int16_t)(list->ranks[key] + list->ranks[key - 1]);
  for (int n = 0; n < list->count; n++)
    list->entries[n].planes[role] = list->ranks[list->entries[n].planes[role]] - 1;
}

static void draft_product(draft *list, const gann_algebra *algebra, gann_table_kind kind) {
  const int8_t *grade = algebra->tables->grading.grade_of;
  int grades = algebra->tables->grading.grades;
  for (int left = 0; left < algebra->blades; left++)
    for (int right = 0; right < algebra->blades; right++) {
      gann_unit_product unit = multiply(algebra, kind, left, right);
      int path = (grade[left] * grades + grade[right]) * grades + grade[unit.blade];
      int product = kind == GANN_BY_PATH_TABLE ? path * algebra->blades + unit.blade : unit.blade;
      add_entry(list, left, right, product, path, unit.sign);
    }
  compact(list, GANN_PATH);
  if (kind == GANN_BY_PATH_TABLE) compact(list, GANN_PRODUCT);
}

// The basis vector that squares to 0, or -1 unless there is just one.
static int null_vector(const gann_algebra *algebra) {
  int found = -1, count = 0;
  for (int blade = 0; blade < algebra->blades; blade++) {
    if (gann_blade_grade(algebra, blade) != 1 || algebra->table[blade][blade].sign != 0) continue;
    found = blade;
    count++;
  }
  return count == 1 ? found : -1;
}

static void draft_linear(draft *list, const gann_algebra *algebra, gann_table_kind kind) {
  const gann_grading *grading = &algebra->tables->grading;
  int e0 = kind == GANN_PROJECTIVE_TABLE ? null_vector(algebra) : -1;
  for (int blade = 0; blade < algebra->blades; blade++)
    add_entry(list, blade, kind == GANN_TIED_TABLE ? 0 : grading->grade_of[blade], blade, 0, 1);
  for (int blade = 0; blade < algebra->blades && e0 >= 0; blade++) {
    gann_unit_product unit = algebra->table[e0][blade];
    add_entry(list, blade, grading->grades + grading->grade_of[blade], unit.blade, 0, unit.sign);
  }
  compact(list, GANN_RIGHT);
}

static void draft_path_sum(draft *list, const gann_algebra *algebra) {
  const gann_table *by_path = gann_table_of(algebra, GANN_BY_PATH_TABLE);
  for (int plane = 0; plane < by_path->planes[GANN_PRODUCT]; plane++) {
    const int16_t *at = by_path->entries[GANN_PRODUCT][by_path->starts[GANN_PRODUCT][plane]].planes;
    add_entry(list, plane, at[GANN_PATH], algebra->table[at[GANN_LEFT]][at[GANN_RIGHT]].blade, 0,
              1);
  }
}

// A counting sort, from the last entry back so that it is stable.
static void sort_by(gann_table *table, const draft *list, gann_table_role role) {
  int *starts = table->starts[role];
  memset(starts, 0, (table->planes[role] + 1) * sizeof *starts);
  for (int n = 0; n < list->count; n++) starts[list->entries[n].planes[role]]++;
  for (int plane = 1; plane <= table->planes[role]; plane++) starts[plane] += starts[plane - 1];
  for (int n = list->count - 1; n >= 0; n--) {
    const int *planes = list->entries[n].planes;
    gann_table_entry *entry = &table->entries[role][--starts[planes[role]]];
    for (int r = 0; r < GANN_TABLE_ROLES; r++) entry->planes[r] = (int16_t)planes[r];
    entry->sign = (int16_t)list->entries[n].sign;
    table->has_negative |= entry->sign < 0;
  }
}

// The table and its arrays are one block.
static gann_status finish(gann_table **out, const draft *list, int least_factor_planes) {
  gann_table table = {.count = list->count};
  size_t start_count = 0;
  for (int role = 0; role < GANN_TABLE_ROLES; role++) {
    table.planes[role] =
        (int)gann_max(count_planes(list, role), role <= GANN_RIGHT ? least_factor_planes : 1);
    start_count += table.planes[role] + 1;
  }
  *out = gann_alloc(1, sizeof table + start_count * sizeof(int) +
                           sizeof(gann_table_entry) * GANN_TABLE_ROLES * list->count);
  if (!*out) return GANN_NO_MEMORY;
  int *starts = (int *)(*out + 1);
  gann_table_entry *entries = (gann_table_entry *)(starts + start_count);
  for (int role = 0; role < GANN_TABLE_ROLES; role++) {
    table.starts[role] = starts;
    table.entries[role] = entries;
    sort_by(&table, list, role);
    starts += table.planes[role] + 1;
    entries += list->count;
  }
  **out = table;
  return GANN_OK;
}

gann_status gann_derive_tables(gann_algebra *algebra) {
  GANN_ALLOC(algebra->tables, 1);
  memset(algebra->tables, 0, sizeof *algebra->tables);
  find_grades(&algebra->tables->grading, algebra);
  find_duals(algebra->tables, algebra);
  GANN_AUTO_FREE draft *list = NULL;
  GANN_ALLOC(list, 1);
  for (int kind = 0; kind < GANN_TABLE_KIND_COUNT; kind++) {
    bool is_product = kind < GANN_TIED_TABLE;
    list->count = 0;
    if (is_product)
      draft_product(list, algebra, kind);
    else if (kind == GANN_PATH_SUM_TABLE)
      draft_path_sum(list, algebra);
    else
      draft_linear(list, algebra, kind);
    GANN_TRY(finish(&algebra->tables->of_kind[kind], list, is_product ? algebra->blades : 1));
  }
  return GANN_OK;
}

void gann_free_tables(gann_tables *tables) {
  for (int kind = 0; tables && kind < GANN_TABLE_KIND_COUNT; kind++)
    gann_free(tables->of_kind[kind]);
  gann_free(tables);
}
