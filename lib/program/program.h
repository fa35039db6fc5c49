// A loaded program. Each instruction calls a public function, which checks its own arguments.
//
// An instruction's arguments are kept as a frame: a slot for each parameter, followed by the
// shapes, structs and lists that slots point at. To run it, the runner copies the frame and applies
// its patches, which fill in what is not known until then.
#pragma once

#include "core/memory.h"
#include "core/tensor.h"
#include "gann/program.h"

// What a value of a program is.
typedef enum gann_value_kind {
  GANN_TENSOR_VALUE,
  GANN_ALGEBRA_VALUE,
  GANN_CIRCUIT_VALUE,
  GANN_FOREST_VALUE
} gann_value_kind;

typedef enum gann_type_kind {
  GANN_TYPE_RESULT, // a new value, which the file does not mention
  GANN_TYPE_VALUE,
  GANN_TYPE_SPENT, // a tensor that the function may overwrite if gann_is_exclusive
  GANN_TYPE_FLAG,
  GANN_TYPE_INT,   // or an enum
  GANN_TYPE_COUNT, // an int: the length of the latest list
  GANN_TYPE_SIZE,  // an int64_t
  GANN_TYPE_NUMBER,
  GANN_TYPE_UNARY,
  GANN_TYPE_BINARY,
  GANN_TYPE_SHAPE,
  GANN_TYPE_TEXT,
  GANN_TYPE_STRUCT,
  GANN_TYPE_ARRAY,   // of up to `limit` items, in place
  GANN_TYPE_POINTER, // to one item
  GANN_TYPE_LIST     // a pointer to any number of items
} gann_type_kind;

// How a parameter or a field is read from the file.
typedef struct gann_type {
  gann_type_kind kind;
  size_t size;
  bool optional; // null stands for NULL
  int limit;     // of an array; or, unless 0, the number of an enum's constants
  gann_value_kind value;
  const struct gann_type *item;
  const struct gann_field *fields; // up to one with no name
} gann_type;

typedef struct gann_field {
  const char *name;
  size_t offset;
  const gann_type *type;
} gann_field;

enum { GANN_SLOT_BYTES = 8, GANN_MAX_PARAMETERS = 12 };

typedef struct gann_function {
  const char *name; // without "gann_"
  gann_status (*call)(const void *frame);
  const gann_type *parameters[GANN_MAX_PARAMETERS + 1]; // up to a NULL
} gann_function;

// NULL if programs cannot call it.
const gann_function *gann_find_function(const char *name);

// base + slope * the batch size.
typedef struct gann_linear {
  double base, slope;
} gann_linear;

// Writes one slot or field of a frame. `kind` is that of its type; POINTER stands for any pointer
// into the frame.
typedef struct gann_patch {
  gann_type_kind kind;
  size_t offset;
  union {
    int64_t value; // its number
    size_t target; // in the frame
    gann_linear number;
  };
} gann_patch;

typedef struct gann_instruction {
  const gann_function *function;
  size_t frame, frame_bytes;      // in the program's `frames`
  int64_t first_patch, end_patch; // in its `patches`
} gann_instruction;

typedef struct gann_value {
  gann_value_kind kind;
  union {
    gann_tensor tensor;
    void *object;
  };
} gann_value;

void gann_value_release(gann_value *value);

typedef struct gann_value_plan {
  gann_value constant; // empty, but for its kind, unless `is_constant`
  bool is_constant;
  int64_t last_patch; // the one that reads it last; for an output, INT64_MAX
} gann_value_plan;

typedef struct gann_input_plan {
  gann_dtype dtype;
  int ndim;
  gann_linear sizes[GANN_MAX_DIMS]; // a base of NaN takes any size
} gann_input_plan;

// A growing array.
typedef struct gann_array {
  void *items;
  int64_t count, capacity;
} gann_array;

// The values are numbered from 0: the constants, the inputs, and then the instructions' results.
struct gann_program {
  gann_array frames;       // of bytes
  gann_array patches;      // of gann_patch
  gann_array instructions; // of gann_instruction
  gann_array values;       // of gann_value_plan
  gann_array inputs;       // of gann_input_plan
  gann_array outputs;      // of the values' numbers, as int64_t
  int64_t first_input;
  size_t largest_frame;
  int64_t piece_sizes[2]; // the fewest and the most samples to run apart; zeros if none may
  int64_t max_batch;      // unless 0, it takes only batches from 1 to this
};

// Runs an instruction whose arguments are all constant, and makes constants of its results.
gann_status gann_run_constant(gann_program *program, const gann_instruction *instruction);
