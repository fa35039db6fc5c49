// The functions that a program may call, with the types of their parameters. The compiler checks
// each line against the function's prototype.
//
// Files depend on these names, on the order of parameters, and on the numbers of enums' constants.
#include <string.h>

#include "core/node.h"
#include "gann.h"
#include "ops/elementwise.h"
#include "program/program.h"

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TYPE(name, ctype, type_kind, ...)                                                          \
  typedef ctype name##_SLOT;                                                                       \
  static const gann_type name = {GANN_TYPE_##type_kind, sizeof(ctype), __VA_ARGS__}
#define SCALAR(name, ctype, type_kind) TYPE(name, ctype, type_kind, .optional = false)
#define ENUM(name, ctype, last) TYPE(name, ctype, INT, .limit = (last) + 1)
#define ARRAY(of, ctype, length)                                                                   \
  &(const gann_type) { GANN_TYPE_ARRAY, sizeof(ctype[length]), .limit = length, .item = of }
#define FIELDS(ctype, ...)                                                                         \
  {                                                                                                \
    GANN_TYPE_STRUCT, sizeof(ctype), .fields = (const gann_field[]) {                              \
      __VA_ARGS__, { 0 }                                                                           \
    }                                                                                              \
  }
#define STRUCT(ctype, ...) &(const gann_type)FIELDS(ctype, __VA_ARGS__)
// A field of the struct that OWNER names.
#define FIELD(name, type)                                                                          \
  { #name, offsetof(OWNER, name), type }
// NOLINTEND(bugprone-macro-parentheses)

TYPE(OUT, gann_tensor *, RESULT, .value = GANN_TENSOR_VALUE);
TYPE(TENSOR, const gann_tensor *, VALUE, .value = GANN_TENSOR_VALUE);
TYPE(OPTIONAL, const gann_tensor *, VALUE, .optional = true, .value = GANN_TENSOR_VALUE);
TYPE(SPENT, gann_tensor *, SPENT, .value = GANN_TENSOR_VALUE);
TYPE(TENSORS, const gann_tensor *const *, LIST, .item = &TENSOR);
TYPE(NEW_ALGEBRA, gann_algebra **, RESULT, .value = GANN_ALGEBRA_VALUE);
TYPE(ALGEBRA, const gann_algebra *, VALUE, .value = GANN_ALGEBRA_VALUE);
TYPE(NEW_CIRCUIT, gann_circuit **, RESULT, .value = GANN_CIRCUIT_VALUE);
TYPE(CIRCUIT, const gann_circuit *, VALUE, .value = GANN_CIRCUIT_VALUE);
TYPE(CIRCUITS, const gann_circuit *const *, LIST, .item = &CIRCUIT);
TYPE(NEW_FOREST, gann_forest **, RESULT, .value = GANN_FOREST_VALUE);
TYPE(FOREST, const gann_forest *, VALUE, .value = GANN_FOREST_VALUE);

SCALAR(FLAG, bool, FLAG);
SCALAR(INT, int, INT);
SCALAR(COUNT, int, COUNT);
SCALAR(SIZE, int64_t, SIZE);
SCALAR(NUMBER, double, NUMBER);
SCALAR(UNARY, gann_unary_op, UNARY);
SCALAR(BINARY, gann_binary_op, BINARY);
SCALAR(TEXT, const char *, TEXT);
TYPE(TEXTS, const char *const *, LIST, .optional = true, .item = &TEXT);
static const gann_type SIZES = {GANN_TYPE_SHAPE, sizeof(gann_shape), .item = &SIZE};
TYPE(SHAPE, const gann_shape *, POINTER, .item = &SIZES);
TYPE(AXES, const gann_shape *, POINTER, .optional = true, .item = &SIZES);

ENUM(DTYPE, gann_dtype, GANN_UINT8);
ENUM(DEVICE, gann_device, GANN_CUDA);
ENUM(REDUCTION, gann_reduction, GANN_REDUCE_ALL);
ENUM(PAD_MODE, gann_pad_mode, GANN_PAD_CIRCULAR);
ENUM(CELL, gann_cell, GANN_GRU);
ENUM(POINTWISE, gann_pointwise_kind, GANN_POINTWISE_KIND_COUNT - 1);
ENUM(TREE_NORM, gann_tree_norm_kind, GANN_TREE_LAYER_NORM);
ENUM(TREE_POOL, gann_tree_pool_kind, GANN_TREE_ROOT_POOL);

#define PER_AXIS ARRAY(&SIZE, int64_t, GANN_MAX_SPATIAL_AXES)

#define OWNER gann_step
static const gann_type STEP =
    FIELDS(OWNER, FIELD(kind, &INT), FIELD(op, &UNARY), FIELD(alpha, &NUMBER), FIELD(beta, &NUMBER),
           FIELD(operand, &OPTIONAL));
#undef OWNER
#define OWNER gann_linear_fusion
TYPE(FUSION, const OWNER *, POINTER, .optional = true,
     .item = STRUCT(OWNER, FIELD(real_input, &FLAG), FIELD(real_output, &FLAG),
                    FIELD(rectify, &FLAG), FIELD(negative_slope, &NUMBER),
                    FIELD(after, ARRAY(&STEP, gann_step, GANN_MAX_STEPS)),
                    FIELD(joined, &OPTIONAL)));
#undef OWNER
#define OWNER gann_conv_options
typedef int64_t margins[2];
TYPE(CONV, const OWNER *, POINTER,
     .item = STRUCT(OWNER, FIELD(axes, &INT), FIELD(channels_last, &FLAG), FIELD(same, &FLAG),
                    FIELD(groups, &SIZE), FIELD(strides, PER_AXIS), FIELD(dilation, PER_AXIS),
                    FIELD(padding, ARRAY(ARRAY(&SIZE, int64_t, 2), margins, GANN_MAX_SPATIAL_AXES)),
                    FIELD(output_padding, PER_AXIS), FIELD(padding_mode, &PAD_MODE)));
#undef OWNER
#define OWNER gann_pooling
static const gann_type WINDOWS =
    FIELDS(OWNER, FIELD(kind, &INT), FIELD(edges, &INT), FIELD(size, PER_AXIS),
           FIELD(stride, PER_AXIS), FIELD(padding, PER_AXIS), FIELD(blades, &INT),
           FIELD(spatial_axes, &INT), FIELD(channels_last, &FLAG));
TYPE(POOLING, const OWNER *, POINTER, .item = &WINDOWS);
TYPE(ANY_POOLING, const OWNER *, POINTER, .optional = true, .item = &WINDOWS);
#undef OWNER
// With no field `training`, since that would change the program's constants.
#define OWNER gann_normalization
TYPE(NORMALIZATION, const OWNER *, POINTER,
     .item = STRUCT(OWNER, FIELD(blades, &INT), FIELD(whiten, &FLAG), FIELD(channels_last, &FLAG),
                    FIELD(momentum, &NUMBER), FIELD(epsilon, &NUMBER),
                    FIELD(negative_slope, &NUMBER)));
#undef OWNER
#define OWNER gann_sample_norm
TYPE(SAMPLE_NORM, const OWNER *, POINTER,
     .item = STRUCT(OWNER, FIELD(kind, &INT), FIELD(blades, &INT), FIELD(epsilon, &NUMBER)));
#undef OWNER
#define OWNER gann_attention_options
TYPE(ATTENDING, const OWNER *, POINTER,
     .item = STRUCT(OWNER, FIELD(causal, &FLAG), FIELD(scale, &NUMBER)));
#undef OWNER
#define OWNER gann_cell_weights
TYPE(CELL_WEIGHTS, const OWNER *, POINTER,
     .item = STRUCT(OWNER, FIELD(input, &TENSOR), FIELD(hidden, &TENSOR),
                    FIELD(input_bias, &TENSOR), FIELD(hidden_bias, &TENSOR)));
#undef OWNER
#define OWNER gann_class_loss_options
TYPE(CLASS_LOSS, const OWNER *, POINTER,
     .item = STRUCT(OWNER, FIELD(normalizes, &FLAG), FIELD(average, &FLAG),
                    FIELD(smoothing, &NUMBER), FIELD(ignored_label, &NUMBER)));
#undef OWNER
#define OWNER gann_spn_leaves
TYPE(LEAVES, const OWNER *, LIST, .optional = true,
     .item = STRUCT(OWNER, FIELD(family, &INT), FIELD(features, &SIZE), FIELD(channels, &SIZE),
                    FIELD(size, &SIZE), FIELD(min_scale, &NUMBER), FIELD(has_floors, &FLAG),
                    FIELD(zero_inflated, &FLAG), FIELD(whole, &FLAG)));
#undef OWNER
#define OWNER gann_spn_layer
TYPE(LAYERS, const OWNER *, LIST, .optional = true,
     .item = STRUCT(OWNER, FIELD(kind, &INT), FIELD(scopes, &SIZE), FIELD(in_channels, &SIZE),
                    FIELD(cardinality, &SIZE), FIELD(out_channels, &SIZE)));
#undef OWNER
#define OWNER gann_spn_regions
TYPE(REGIONS, const OWNER *, POINTER,
     .item = STRUCT(OWNER, FIELD(depth, &SIZE), FIELD(sums, &SIZE), FIELD(classes, &SIZE)));
#undef OWNER

// A loop of assignments then costs only its blocks.
static gann_status assign_if_spent(gann_tensor *out, gann_tensor *x, const gann_shape *corner,
                                   const gann_shape *sizes, const gann_tensor *source) {
  if (!gann_is_exclusive(x)) return gann_with_block(out, x, corner, sizes, source);
  gann_move(out, x);
  return gann_assign(out, corner, sizes, source);
}

gann_status gann_with_block(gann_tensor *out, const gann_tensor *x, const gann_shape *corner,
                            const gann_shape *sizes, const gann_tensor *source) {
  GANN_TRY(gann_clone(out, x));
  return gann_assign(out, corner, sizes, source);
}

// F(name, parameters...) is gann_NAME; AS names another function that does its work.
#define FUNCTIONS(F, AS)                                                                           \
  F(full, OUT, SHAPE, NUMBER, DTYPE, DEVICE)                                                       \
  F(range, OUT, NUMBER, NUMBER, NUMBER, DTYPE)                                                     \
  F(reshape, OUT, TENSOR, SHAPE)                                                                   \
  F(narrow, OUT, TENSOR, INT, SIZE, SIZE)                                                          \
  F(select, OUT, TENSOR, INT, SIZE)                                                                \
  F(permute, OUT, TENSOR, SHAPE)                                                                   \
  F(expand, OUT, TENSOR, SHAPE)                                                                    \
  F(every, OUT, TENSOR, INT, SIZE)                                                                 \
  F(unfold, OUT, TENSOR, INT, SIZE, SIZE)                                                          \
  F(fold, OUT, TENSOR, INT, SIZE, SIZE)                                                            \
  F(clone, OUT, TENSOR)                                                                            \
  F(convert, OUT, TENSOR, DTYPE, DEVICE)                                                           \
  F(cat, OUT, TENSORS, COUNT, INT)                                                                 \
  F(flip, OUT, TENSOR, SHAPE)                                                                      \
  F(roll, OUT, TENSOR, INT, SIZE)                                                                  \
  F(pad, OUT, TENSOR, SHAPE, SHAPE, PAD_MODE)                                                      \
  AS(with_block, assign_if_spent, OUT, SPENT, SHAPE, SHAPE, TENSOR)                                \
  F(unary, OUT, UNARY, TENSOR, NUMBER, NUMBER)                                                     \
  F(binary, OUT, BINARY, TENSOR, TENSOR, NUMBER)                                                   \
  F(scale, OUT, TENSOR, NUMBER)                                                                    \
  F(where, OUT, TENSOR, TENSOR, TENSOR)                                                            \
  F(reduce, OUT, REDUCTION, TENSOR, AXES, NUMBER)                                                  \
  F(extreme, OUT, OUT, TENSOR, INT, FLAG)                                                          \
  F(cumsum, OUT, TENSOR, INT, FLAG)                                                                \
  F(cumprod, OUT, TENSOR, INT)                                                                     \
  F(sort, OUT, OUT, TENSOR, INT, FLAG)                                                             \
  F(ranked, OUT, OUT, TENSOR, INT, FLAG, SIZE, SIZE)                                               \
  F(gather, OUT, TENSOR, INT, TENSOR)                                                              \
  F(scatter, OUT, TENSOR, INT, TENSOR, TENSOR, FLAG)                                               \
  F(index, OUT, TENSOR, INT, TENSOR)                                                               \
  F(spread_indices, OUT, TENSOR, INT, TENSOR)                                                      \
  F(segment_sum, OUT, TENSOR, TENSOR, SIZE)                                                        \
  F(segment_mean, OUT, TENSOR, TENSOR, SIZE)                                                       \
  F(segment_max, OUT, TENSOR, TENSOR, SIZE)                                                        \
  F(segment_softmax, OUT, TENSOR, TENSOR, SIZE)                                                    \
  F(histogram, OUT, TENSOR, SIZE, NUMBER, NUMBER)                                                  \
  F(search_sorted, OUT, TENSOR, TENSOR, FLAG)                                                      \
  F(matmul, OUT, TENSOR, TENSOR)                                                                   \
  F(cross, OUT, TENSOR, TENSOR, INT)                                                               \
  F(solve, OUT, TENSOR, TENSOR)                                                                    \
  F(inverse, OUT, TENSOR)                                                                          \
  F(det, OUT, TENSOR)                                                                              \
  F(slogdet, OUT, OUT, TENSOR)                                                                     \
  F(cholesky, OUT, TENSOR)                                                                         \
  F(eigh, OUT, OUT, TENSOR)                                                                        \
  F(qr, OUT, OUT, TENSOR)                                                                          \
  F(svd, OUT, OUT, OUT, TENSOR)                                                                    \
  F(fft, OUT, OUT, TENSOR, OPTIONAL, SHAPE, FLAG)                                                  \
  F(rfft, OUT, OUT, TENSOR, SHAPE)                                                                 \
  F(irfft, OUT, TENSOR, TENSOR, SHAPE, SHAPE)                                                      \
  F(softmax, OUT, TENSOR, INT, FLAG)                                                               \
  F(class_loss, OUT, TENSOR, TENSOR, OPTIONAL, OPTIONAL, CLASS_LOSS)                               \
  F(class_loss_terms, OUT, TENSOR, TENSOR, OPTIONAL, OPTIONAL, CLASS_LOSS)                         \
  F(pointwise_loss, OUT, POINTWISE, TENSOR, TENSOR, OPTIONAL, OPTIONAL, FLAG)                      \
  F(pointwise_loss_terms, OUT, POINTWISE, TENSOR, TENSOR, OPTIONAL, OPTIONAL)                      \
  F(margin_loss, OUT, POINTWISE, NUMBER, TENSOR, TENSOR, OPTIONAL, FLAG)                           \
  F(margin_loss_terms, OUT, POINTWISE, NUMBER, TENSOR, TENSOR, OPTIONAL)                           \
  F(algebra_new, NEW_ALGEBRA, INT, INT, INT, TEXTS, COUNT)                                         \
  F(dense, OUT, ALGEBRA, TENSOR, TENSOR, OPTIONAL, FUSION)                                         \
  F(conv, OUT, ALGEBRA, TENSOR, TENSOR, OPTIONAL, CONV, FUSION)                                    \
  F(conv_transpose, OUT, ALGEBRA, TENSOR, TENSOR, OPTIONAL, CONV, FUSION)                          \
  F(batch_norm, OUT, TENSOR, OPTIONAL, OPTIONAL, TENSOR, TENSOR, NORMALIZATION, ANY_POOLING)       \
  F(group_norm, OUT, TENSOR, OPTIONAL, OPTIONAL, SIZE, FLAG, SAMPLE_NORM)                          \
  F(layer_norm, OUT, TENSOR, OPTIONAL, OPTIONAL, SHAPE, SAMPLE_NORM)                               \
  F(pool, OUT, TENSOR, POOLING)                                                                    \
  F(global_pool, OUT, TENSOR, POOLING)                                                             \
  F(upsample, OUT, TENSOR, SIZE, SIZE, FLAG, FLAG)                                                 \
  F(attention, OUT, TENSOR, TENSOR, TENSOR, OPTIONAL, ATTENDING)                                   \
  F(recur, OUT, OUT, OUT, CELL, ALGEBRA, TENSOR, CELL_WEIGHTS, OPTIONAL, OPTIONAL, OPTIONAL, FLAG) \
  F(modulus, OUT, TENSOR, INT, FLAG)                                                               \
  F(mod_relu, OUT, TENSOR, TENSOR, INT, FLAG)                                                      \
  F(zrelu, OUT, TENSOR, INT)                                                                       \
  F(geometric_mul, OUT, ALGEBRA, TENSOR, TENSOR)                                                   \
  F(geometric_matmul, OUT, ALGEBRA, TENSOR, TENSOR)                                                \
  F(outer_product, OUT, ALGEBRA, TENSOR, TENSOR)                                                   \
  F(inner_product, OUT, ALGEBRA, TENSOR, TENSOR)                                                   \
  F(regressive_product, OUT, ALGEBRA, TENSOR, TENSOR)                                              \
  F(scalar_product, OUT, ALGEBRA, TENSOR, TENSOR)                                                  \
  F(sandwich, OUT, ALGEBRA, TENSOR, TENSOR)                                                        \
  F(scale_multivectors, OUT, ALGEBRA, TENSOR, TENSOR)                                              \
  F(grade_part, OUT, ALGEBRA, TENSOR, INT)                                                         \
  F(reverse_blades, OUT, ALGEBRA, TENSOR)                                                          \
  F(dual, OUT, ALGEBRA, TENSOR)                                                                    \
  F(multivector_norm, OUT, ALGEBRA, TENSOR)                                                        \
  F(multivector_exp, OUT, ALGEBRA, TENSOR)                                                         \
  F(equivariant_linear, OUT, ALGEBRA, TENSOR, TENSOR, OPTIONAL, OPTIONAL)                          \
  F(equivariant_product, OUT, ALGEBRA, TENSOR, TENSOR, TENSOR, OPTIONAL)                           \
  F(equivariant_full_product, OUT, ALGEBRA, TENSOR, TENSOR, TENSOR)                                \
  F(equivariant_gate, OUT, ALGEBRA, TENSOR, TENSOR, TENSOR)                                        \
  F(equivariant_grade_norm, OUT, ALGEBRA, TENSOR, TENSOR)                                          \
  F(equivariant_layer_norm, OUT, ALGEBRA, TENSOR, TENSOR, NUMBER)                                  \
  F(circuit_of_stack, NEW_CIRCUIT, LEAVES, COUNT, LAYERS, COUNT)                                   \
  F(circuit_of_regions, NEW_CIRCUIT, LEAVES, COUNT, REGIONS, TENSOR)                               \
  F(circuit_of_tree, NEW_CIRCUIT, LEAVES, COUNT, TENSOR)                                           \
  F(circuit_of_region_tree, NEW_CIRCUIT, LEAVES, COUNT, TENSOR, SIZE)                              \
  F(circuit_of_members, NEW_CIRCUIT, CIRCUITS, COUNT, SIZE)                                        \
  F(spn_forward, OUT, CIRCUIT, TENSORS, COUNT, TENSOR, NUMBER)                                     \
  F(spn_log_likelihood, OUT, CIRCUIT, TENSORS, COUNT, TENSOR, OPTIONAL)                            \
  F(spn_conditional, OUT, CIRCUIT, TENSORS, COUNT, TENSOR, TENSOR, OPTIONAL)                       \
  F(spn_classify, OUT, CIRCUIT, TENSORS, COUNT, TENSOR, OPTIONAL)                                  \
  F(spn_complete, OUT, CIRCUIT, TENSORS, COUNT, TENSOR, OPTIONAL, FLAG)                            \
  F(spn_posterior, OUT, CIRCUIT, TENSORS, COUNT, TENSOR, OPTIONAL, TENSOR, OPTIONAL)               \
  F(spn_moments, OUT, OUT, CIRCUIT, TENSORS, COUNT, TENSOR, OPTIONAL)                              \
  F(forest_from_edges, NEW_FOREST, TENSOR)                                                         \
  F(forest_from_lineage, NEW_FOREST, TENSOR, TENSOR)                                               \
  F(forest_edges, OUT, FOREST, DEVICE)                                                             \
  F(tree_pack, OUT, TENSOR, FOREST)                                                                \
  F(tree_pad, OUT, TENSOR, FOREST)                                                                 \
  F(tree_broadcast, OUT, TENSOR, FOREST)                                                           \
  F(tree_conv, OUT, TENSOR, FOREST, TENSOR, OPTIONAL)                                              \
  F(tree_norm, OUT, TENSOR, FOREST, TENSOR, TENSOR, TREE_NORM, NUMBER, NUMBER)                     \
  F(tree_pool, OUT, TENSOR, FOREST, TREE_POOL)

// EACH(M, a, b, c) is M(a, 0), M(b, 0 + 1), M(c, 0 + 1 + 1).
// NOLINTBEGIN(bugprone-macro-parentheses)
#define EACH_1(M, i, p) M(p, i)
#define EACH_2(M, i, p, ...) M(p, i) __VA_OPT__(, EACH_1(M, i + 1, __VA_ARGS__))
#define EACH_3(M, i, p, ...) M(p, i) __VA_OPT__(, EACH_2(M, i + 1, __VA_ARGS__))
#define EACH_4(M, i, p, ...) M(p, i) __VA_OPT__(, EACH_3(M, i + 1, __VA_ARGS__))
#define EACH_5(M, i, p, ...) M(p, i) __VA_OPT__(, EACH_4(M, i + 1, __VA_ARGS__))
#define EACH_6(M, i, p, ...) M(p, i) __VA_OPT__(, EACH_5(M, i + 1, __VA_ARGS__))
#define EACH_7(M, i, p, ...) M(p, i) __VA_OPT__(, EACH_6(M, i + 1, __VA_ARGS__))
#define EACH_8(M, i, p, ...) M(p, i) __VA_OPT__(, EACH_7(M, i + 1, __VA_ARGS__))
#define EACH_9(M, i, p, ...) M(p, i) __VA_OPT__(, EACH_8(M, i + 1, __VA_ARGS__))
#define EACH_10(M, i, p, ...) M(p, i) __VA_OPT__(, EACH_9(M, i + 1, __VA_ARGS__))
#define EACH_11(M, i, p, ...) M(p, i) __VA_OPT__(, EACH_10(M, i + 1, __VA_ARGS__))
#define EACH_12(M, i, p, ...) M(p, i) __VA_OPT__(, EACH_11(M, i + 1, __VA_ARGS__))
#define EACH(M, ...) EACH_12(M, 0, __VA_ARGS__)

#define ARGUMENT(type, i) *(const type##_SLOT *)((const char *)frame + (i)*GANN_SLOT_BYTES)
#define DEFINE_AS(name, function, ...)                                                             \
  static gann_status call_##name(const void *frame) {                                              \
    return function(EACH(ARGUMENT, __VA_ARGS__));                                                  \
  }
#define DEFINE(name, ...) DEFINE_AS(name, gann_##name, __VA_ARGS__)
#define PARAMETER(type, i) &type
#define ENTRY(name, ...) {#name, call_##name, {EACH(PARAMETER, __VA_ARGS__)}},
#define ENTRY_AS(name, function, ...) ENTRY(name, __VA_ARGS__)
// NOLINTEND(bugprone-macro-parentheses)

FUNCTIONS(DEFINE, DEFINE_AS)
static const gann_function TABLE[] = {FUNCTIONS(ENTRY, ENTRY_AS)};

const gann_function *gann_find_function(const char *name) {
  for (size_t i = 0; i < sizeof TABLE / sizeof *TABLE; i++)
    if (strcmp(name, TABLE[i].name) == 0) return &TABLE[i];
  return NULL;
}

bool gann_program_can_call(const char *name) { return gann_find_function(name) != NULL; }

const char *gann_program_elementwise_name(bool binary, int op) {
  if (op < 0 || op >= (binary ? (int)GANN_BINARY_OP_COUNT : (int)GANN_UNARY_OP_COUNT)) return NULL;
  return binary ? gann_binary_name(op) : gann_unary_name(op);
}
