// The cross product.
#include "cpu/walk.h"
#include "gann/ops.h"

// The walk visits the first component of each vector. `context` holds the operands' strides to the
// next.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE_CROSS_RUN(type)                                                                     \
  static void cross_run_##type(const gann_run *run, void *context) {                               \
    const int64_t *strides = context, to = strides[0], in_a = strides[1], in_b = strides[2];       \
    for (int64_t i = 0; i < run->count; i++) {                                                     \
      type *out = (type *)run->data[0] + i * run->step[0];                                         \
      const type *a = (const type *)run->data[1] + i * run->step[1];                               \
      const type *b = (const type *)run->data[2] + i * run->step[2];                               \
      type a0 = a[0], a1 = a[in_a], a2 = a[2 * in_a], b0 = b[0], b1 = b[in_b], b2 = b[2 * in_b];   \
      out[0] = a1 * b2 - a2 * b1;                                                                  \
      out[to] = a2 * b0 - a0 * b2;                                                                 \
      out[2 * to] = a0 * b1 - a1 * b0;                                                             \
    }                                                                                              \
  }
// NOLINTEND(bugprone-macro-parentheses)
DEFINE_CROSS_RUN(float)
DEFINE_CROSS_RUN(double)

static gann_status cross(gann_tensor *out, const gann_tensor *a, const gann_tensor *b, int axis) {
  int64_t strides[] = {out->strides[axis], a->strides[axis], b->strides[axis]};
  gann_tensor firsts[] = {gann_borrow_narrowed(out, axis, 0, 1),
                          gann_borrow_narrowed(a, axis, 0, 1), gann_borrow_narrowed(b, axis, 0, 1)};
  gann_walk(gann_threads_for(2 * gann_numel(out)),
            GANN_FOR_REAL(out->dtype, cross_run_float, cross_run_double), strides, &firsts[0],
            &firsts[1], &firsts[2]);
  return GANN_OK;
}

GANN_KERNEL(GANN_CPU, gann_cross, cross);
