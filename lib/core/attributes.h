// An operation's attributes are a struct, with a table that names and types its fields.
#pragma once

#include "core/tensor.h"

typedef enum gann_attribute_type {
  GANN_ATTRIBUTE_BOOL,
  GANN_ATTRIBUTE_INT,      // or an enum
  GANN_ATTRIBUTE_INTEGERS, // one int64_t, or an array of them
  GANN_ATTRIBUTE_NUMBER,
  GANN_ATTRIBUTE_SHAPE,
  GANN_ATTRIBUTE_OBJECT // what only its family can read, such as an algebra
} gann_attribute_type;

typedef struct gann_attribute {
  const char *name;
  gann_attribute_type type;
  size_t offset, size;
} gann_attribute;

typedef struct gann_attribute_table {
  size_t size;                  // of the struct
  const gann_attribute *fields; // up to one with no name
} gann_attribute_table;

// The table of a struct, from up to 16 of its fields: GANN_ATTRIBUTES(slice, axis, start, length).
#define GANN_ATTRIBUTES(type, ...)                                                                 \
  {                                                                                                \
    sizeof(type), (const gann_attribute[]) {                                                       \
      GANN_FIELDS_16(type, __VA_ARGS__) { 0 }                                                      \
    }                                                                                              \
  }

// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses)
#define GANN_FIELD(type, field)                                                                    \
  {#field,                                                                                         \
   _Generic(&((type *)0)->field,                                                                   \
            bool *: GANN_ATTRIBUTE_BOOL,                                                           \
            int *: GANN_ATTRIBUTE_INT,                                                             \
            unsigned *: GANN_ATTRIBUTE_INT,                                                        \
            int64_t *: GANN_ATTRIBUTE_INTEGERS,                                                    \
            int64_t(*)[]: GANN_ATTRIBUTE_INTEGERS,                                                 \
            double *: GANN_ATTRIBUTE_NUMBER,                                                       \
            gann_shape *: GANN_ATTRIBUTE_SHAPE,                                                    \
            default: GANN_ATTRIBUTE_OBJECT),                                                       \
   offsetof(type, field), sizeof(((type *)0)->field)},
// NOLINTEND(bugprone-macro-parentheses)
#define GANN_FIELDS_1(type, field) GANN_FIELD(type, field)
#define GANN_FIELDS_2(T, f, ...) GANN_FIELD(T, f) __VA_OPT__(GANN_FIELDS_1(T, __VA_ARGS__))
#define GANN_FIELDS_3(T, f, ...) GANN_FIELD(T, f) __VA_OPT__(GANN_FIELDS_2(T, __VA_ARGS__))
#define GANN_FIELDS_4(T, f, ...) GANN_FIELD(T, f) __VA_OPT__(GANN_FIELDS_3(T, __VA_ARGS__))
#define GANN_FIELDS_5(T, f, ...) GANN_FIELD(T, f) __VA_OPT__(GANN_FIELDS_4(T, __VA_ARGS__))
#define GANN_FIELDS_6(T, f, ...) GANN_FIELD(T, f) __VA_OPT__(GANN_FIELDS_5(T, __VA_ARGS__))
#define GANN_FIELDS_7(T, f, ...) GANN_FIELD(T, f) __VA_OPT__(GANN_FIELDS_6(T, __VA_ARGS__))
#define GANN_FIELDS_8(T, f, ...) GANN_FIELD(T, f) __VA_OPT__(GANN_FIELDS_7(T, __VA_ARGS__))
#define GANN_FIELDS_9(T, f, ...) GANN_FIELD(T, f) __VA_OPT__(GANN_FIELDS_8(T, __VA_ARGS__))
#define GANN_FIELDS_10(T, f, ...) GANN_FIELD(T, f) __VA_OPT__(GANN_FIELDS_9(T, __VA_ARGS__))
#define GANN_FIELDS_11(T, f, ...) GANN_FIELD(T, f) __VA_OPT__(GANN_FIELDS_10(T, __VA_ARGS__))
#define GANN_FIELDS_12(T, f, ...) GANN_FIELD(T, f) __VA_OPT__(GANN_FIELDS_11(T, __VA_ARGS__))
#define GANN_FIELDS_13(T, f, ...) GANN_FIELD(T, f) __VA_OPT__(GANN_FIELDS_12(T, __VA_ARGS__))
#define GANN_FIELDS_14(T, f, ...) GANN_FIELD(T, f) __VA_OPT__(GANN_FIELDS_13(T, __VA_ARGS__))
#define GANN_FIELDS_15(T, f, ...) GANN_FIELD(T, f) __VA_OPT__(GANN_FIELDS_14(T, __VA_ARGS__))
#define GANN_FIELDS_16(T, f, ...) GANN_FIELD(T, f) __VA_OPT__(GANN_FIELDS_15(T, __VA_ARGS__))
// clang-format on
