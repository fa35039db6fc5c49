// What follows from an algebra's product table: its grades, its dual, and the sparse tables of the
// other bilinear maps, which are all that their kernels know of the algebra.
#pragma once

#include "algebra/algebra.h"

// An entry of a table ties together one plane of each of these tensors. A plane is a slice of the
// first axis, and usually holds a blade.
typedef enum gann_table_role {
  GANN_LEFT,
  GANN_RIGHT,
  GANN_PRODUCT,
  GANN_PATH, // the weights of a weighted product
} gann_table_role;

enum { GANN_TABLE_ROLES = GANN_PATH + 1 };

// product[planes[GANN_PRODUCT]] += sign left[planes[GANN_LEFT]] right[planes[GANN_RIGHT]]
typedef struct gann_table_entry {
  int16_t planes[GANN_TABLE_ROLES];
  int16_t sign;
} gann_table_entry;

typedef struct gann_table {
  int count;
  int planes[GANN_TABLE_ROLES];
  bool has_negative;
  // The entries in the order of each role's planes. Those of plane p start at starts[role][p].
  gann_table_entry *entries[GANN_TABLE_ROLES];
  int *starts[GANN_TABLE_ROLES];
} gann_table;

typedef enum gann_table_kind {
  // Products of two multivectors. A path is a triple of grades (left, right, product).
  GANN_GEOMETRIC_TABLE,
  GANN_OUTER_TABLE,
  GANN_INNER_TABLE,
  GANN_JOIN_TABLE,    // empty if the algebra has no dual
  GANN_SCALAR_TABLE,  // the scalar part of reverse(left) right, as one plane
  GANN_TWISTED_TABLE, // the geometric product, negated where both blades are odd
  GANN_BY_PATH_TABLE, // the geometric product, with a plane for each pair of blade and path
  // Linear maps, in which the right factor holds the weights.
  GANN_TIED_TABLE,       // one weight
  GANN_BY_GRADE_TABLE,   // one for each grade
  GANN_PROJECTIVE_TABLE, // those, and then one for each map e0 x^k
  GANN_PATH_SUM_TABLE,   // one for each path: from the planes of GANN_BY_PATH_TABLE to blades
  GANN_TABLE_KIND_COUNT
} gann_table_kind;

// The grades that the algebra has are numbered from 0, in ascending order.
typedef struct gann_grading {
  int blades, grades;
  int8_t grade_of[GANN_MAX_BLADES];
  int8_t metric[GANN_MAX_BLADES];      // reverse(blade) blade: 1, -1 or 0
  int8_t by_grade[GANN_MAX_BLADES];    // the blades, in the order of their grades
  int8_t starts[GANN_MAX_VECTORS + 2]; // of each grade in `by_grade`
} gann_grading;

typedef struct gann_tables {
  gann_grading grading;
  bool has_dual;
  gann_unit_product duals[GANN_MAX_BLADES];
  gann_table *of_kind[GANN_TABLE_KIND_COUNT];
} gann_tables;

// Sets algebra->tables, which the caller frees even after a failure.
gann_status gann_derive_tables(gann_algebra *algebra);
void gann_free_tables(gann_tables *tables);

// How many vectors a blade is the product of.
int gann_blade_grade(const gann_algebra *algebra, int blade);

static inline int gann_reversal_sign(int grade) { return grade % 4 < 2 ? 1 : -1; }

static inline const gann_table *gann_table_of(const gann_algebra *algebra, gann_table_kind kind) {
  return algebra->tables->of_kind[kind];
}
