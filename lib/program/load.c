// Reads a program's description, trusting none of it. docs/deployment.md has the format.
#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <math.h>
#include <string.h>

#include "core/derived.h"
#include "io/file.h"
#include "program/program.h"
#include "spn/model.h"

static const char *const VERSION = "1";
static const double LARGEST_SIZE = 0x1p53;

// Adds `count` items of zeros.
static gann_status extend(gann_array *array, int64_t count, size_t item_size) {
  if (array->count + count > array->capacity) {
    int64_t capacity = 2 * (array->count + count);
    void *items = gann_alloc(capacity, item_size);
    if (!items) return GANN_NO_MEMORY;
    if (array->items) memcpy(items, array->items, array->count * item_size);
    gann_free(array->items);
    *array = (gann_array){items, array->count, capacity};
  }
  if (count > 0) memset((char *)array->items + array->count * item_size, 0, count * item_size);
  array->count += count;
  return GANN_OK;
}

#define APPEND(array, type, ...)                                                                   \
  do {                                                                                             \
    GANN_TRY(extend(array, 1, sizeof(type)));                                                      \
    ((type *)(array)->items)[(array)->count - 1] = (type){__VA_ARGS__};                            \
  } while (0)

// The instruction that is being read.
typedef struct reader {
  gann_program *program;
  size_t frame;
  int64_t known_values; // those that exist before it
  size_t list_length;   // of the latest list
  bool varies;          // it reads the batch size, or a value that is not constant
} reader;

static gann_value_plan *plan_of(const gann_program *program, int64_t value) {
  return (gann_value_plan *)program->values.items + value;
}

// The pointer is valid until the frame grows.
static void *place(const reader *in, size_t offset) {
  return (char *)in->program->frames.items + in->frame + offset;
}

static gann_status reserve(size_t *offset, const reader *in, size_t bytes) {
  *offset = in->program->frames.count - in->frame;
  return extend(&in->program->frames, gann_round_up((int64_t)bytes, GANN_SLOT_BYTES), 1);
}

// Makes room in the frame, and points the slot or field at `offset` there.
static gann_status point_at_new(size_t *target, const reader *in, size_t offset, size_t bytes) {
  GANN_TRY(reserve(target, in, bytes));
  APPEND(&in->program->patches, gann_patch, GANN_TYPE_POINTER, offset, .target = *target);
  return GANN_OK;
}

static gann_status read_integer(int64_t *out, const json_t *json, double least, double most) {
  GANN_CHECK(json_is_integer(json) && json_number_value(json) >= least &&
                 json_number_value(json) <= most,
             "expected a whole number from %.0f to %.0f", least, most);
  *out = json_integer_value(json);
  return GANN_OK;
}

// A number, or [base, slope].
static gann_status read_linear(gann_linear *out, json_t *json, bool whole) {
  *out = (gann_linear){json_number_value(json), 0};
  GANN_CHECK(json_is_number(json) || json_unpack(json, "[FF!]", &out->base, &out->slope) == 0,
             "expected a number, or a base and a slope");
  GANN_CHECK(!whole || (fabs(out->base) <= LARGEST_SIZE && fabs(out->slope) <= LARGEST_SIZE &&
                        out->base == floor(out->base) && out->slope == floor(out->slope)),
             "expected whole numbers up to 2^53");
  return GANN_OK;
}

static gann_status read_number(reader *in, gann_type_kind kind, json_t *json, size_t offset) {
  gann_linear number = {0};
  const char *word = kind == GANN_TYPE_NUMBER ? json_string_value(json) : NULL;
  if (word) {
    GANN_CHECK(!strcmp(word, "inf") || !strcmp(word, "-inf") || !strcmp(word, "nan"),
               "'%.20s' is not a number", word);
    number.base = word[0] == 'n' ? NAN : word[0] == '-' ? -INFINITY : INFINITY;
  } else {
    GANN_TRY(read_linear(&number, json, kind == GANN_TYPE_SIZE));
  }
  in->varies |= number.slope != 0;
  if (number.slope != 0)
    APPEND(&in->program->patches, gann_patch, kind, offset, .number = number);
  else if (kind == GANN_TYPE_SIZE)
    *(int64_t *)place(in, offset) = (int64_t)number.base;
  else
    *(double *)place(in, offset) = number.base;
  return GANN_OK;
}

static gann_status read_value_number(int64_t *out, const gann_program *program, int64_t known,
                                     const json_t *json, gann_value_kind kind) {
  static const char *const KINDS[] = {"a tensor", "an algebra", "a circuit", "a forest"};
  GANN_TRY(read_integer(out, json, 0, (double)known - 1));
  GANN_CHECK(plan_of(program, *out)->constant.kind == kind, "value %" PRId64 " is not %s", *out,
             KINDS[kind]);
  return GANN_OK;
}

static gann_status mention(const reader *in, gann_type_kind kind, int64_t value, size_t offset) {
  plan_of(in->program, value)->last_patch = in->program->patches.count;
  APPEND(&in->program->patches, gann_patch, kind, offset, .value = value);
  return GANN_OK;
}

static gann_status read_elementwise(int *out, bool binary, const json_t *json) {
  GANN_CHECK(json_is_string(json), "expected the name of a function");
  for (*out = 0; gann_program_elementwise_name(binary, *out); ++*out)
    if (!strcmp(gann_program_elementwise_name(binary, *out), json_string_value(json)))
      return GANN_OK;
  return GANN_FAIL(GANN_INVALID, "there is no function '%.40s'", json_string_value(json));
}

static gann_status read_as(reader *in, const gann_type *type, json_t *json, size_t offset);

// NOLINTBEGIN(misc-no-recursion): no deeper than the types are
static gann_status read_items(reader *in, const gann_type *item, json_t *json, size_t offset,
                              size_t most) {
  GANN_CHECK(json_is_array(json), "expected a list");
  GANN_CHECK(json_array_size(json) <= most, "expected at most %zu entries", most);
  for (size_t i = 0; i < json_array_size(json); i++)
    GANN_TRY(read_as(in, item, json_array_get(json, i), offset + i * item->size));
  return GANN_OK;
}

// Fields that the file leaves out are zero.
static gann_status read_struct(reader *in, const gann_type *type, json_t *json, size_t offset) {
  GANN_CHECK(json_is_object(json), "expected an object");
  const char *key = NULL;
  json_t *item = NULL;
  json_object_foreach(json, key, item) {
    const gann_field *field = type->fields;
    while (field->name && strcmp(field->name, key) != 0) field++;
    GANN_CHECK(field->name, "a program cannot set the field '%.40s'", key);
    GANN_TRY(gann_blame(key, read_as(in, field->type, item, offset + field->offset)));
  }
  return GANN_OK;
}

static gann_status read_as(reader *in, const gann_type *type, json_t *json, size_t offset) {
  int64_t integer = 0;
  size_t target = 0;
  if (type->kind == GANN_TYPE_LIST) in->list_length = json_array_size(json);
  if (type->optional && json_is_null(json)) return GANN_OK;
  switch (type->kind) {
  case GANN_TYPE_RESULT:
    APPEND(&in->program->values, gann_value_plan, .constant.kind = type->value);
    return mention(in, type->kind, in->program->values.count - 1, offset);
  case GANN_TYPE_VALUE:
  case GANN_TYPE_SPENT:
    GANN_TRY(read_value_number(&integer, in->program, in->known_values, json, type->value));
    in->varies |= !plan_of(in->program, integer)->is_constant;
    return mention(in, type->kind, integer, offset);
  case GANN_TYPE_FLAG:
    GANN_CHECK(json_is_boolean(json), "expected true or false");
    *(bool *)place(in, offset) = json_is_true(json);
    return GANN_OK;
  case GANN_TYPE_INT:
  case GANN_TYPE_COUNT:
    GANN_TRY(read_integer(&integer, json, type->limit ? 0 : -INT_MAX,
                          type->limit ? type->limit - 1 : INT_MAX));
    GANN_CHECK(type->kind == GANN_TYPE_INT || integer == (int64_t)in->list_length,
               "the list has %zu entries, not %" PRId64, in->list_length, integer);
    *(int *)place(in, offset) = (int)integer;
    return GANN_OK;
  case GANN_TYPE_SIZE:
  case GANN_TYPE_NUMBER: return read_number(in, type->kind, json, offset);
  case GANN_TYPE_UNARY:
  case GANN_TYPE_BINARY:
    return read_elementwise(place(in, offset), type->kind == GANN_TYPE_BINARY, json);
  case GANN_TYPE_SHAPE:
    ((gann_shape *)place(in, offset))->ndim = (int)json_array_size(json);
    return read_items(in, type->item, json, offset + offsetof(gann_shape, sizes), GANN_MAX_DIMS);
  case GANN_TYPE_TEXT:
    GANN_CHECK(json_is_string(json), "expected text");
    GANN_TRY(point_at_new(&target, in, offset, json_string_length(json) + 1));
    memcpy(place(in, target), json_string_value(json), json_string_length(json));
    return GANN_OK;
  case GANN_TYPE_STRUCT: return read_struct(in, type, json, offset);
  case GANN_TYPE_ARRAY: return read_items(in, type->item, json, offset, type->limit);
  case GANN_TYPE_POINTER:
    GANN_TRY(point_at_new(&target, in, offset, type->item->size));
    return read_as(in, type->item, json, target);
  case GANN_TYPE_LIST:
    GANN_TRY(point_at_new(&target, in, offset, json_array_size(json) * type->item->size));
    return read_items(in, type->item, json, target, INT_MAX);
  }
  __builtin_unreachable();
}
// NOLINTEND(misc-no-recursion)

// Puts "`what` N: " before a failure's message.
static gann_status blame_number(const char *what, size_t number, gann_status status) {
  if (status == GANN_OK) return status;
  char label[48];
  snprintf(label, sizeof label, "%s %zu", what, number);
  return gann_blame(label, status);
}

// Whether its arguments start with a circuit and the list of that one's parameters.
static bool is_query(const gann_function *function) {
  const gann_type *const *type = function->parameters;
  while (type[0]->kind == GANN_TYPE_RESULT) type++;
  return type[0]->value == GANN_CIRCUIT_VALUE && type[1]->kind == GANN_TYPE_LIST;
}

// A query's constant parameters are packed here, once.
static gann_status pack_circuit(const gann_program *program, const json_t *call) {
  const json_t *list = json_array_get(call, 2);
  GANN_AUTO_FREE const gann_tensor **parameters = NULL;
  GANN_ALLOC(parameters, json_array_size(list));
  for (size_t i = 0; i < json_array_size(list); i++) {
    const gann_value_plan *plan = plan_of(program, json_integer_value(json_array_get(list, i)));
    if (!plan->is_constant) return GANN_OK;
    parameters[i] = &plan->constant.tensor;
  }
  gann_value_plan *circuit = plan_of(program, json_integer_value(json_array_get(call, 1)));
  return gann_spn_keep_packed(circuit->constant.object, parameters, (int)json_array_size(list));
}

// [name, arguments...]. Algebras and circuits are made here, once.
static gann_status read_instruction(gann_program *program, json_t *json) {
  const char *name = json_string_value(json_array_get(json, 0));
  GANN_CHECK(name, "expected a list that starts with the name of a function");
  const gann_function *function = gann_find_function(name);
  GANN_CHECK(function, "this version of gann has no function '%.40s'", name);

  size_t count = 1, given = 1, slots = 0;
  while (function->parameters[count]) count++;
  reader in = {program, program->frames.count, program->values.count, 0, false};
  gann_instruction instruction = {function, in.frame, .first_patch = program->patches.count};
  GANN_TRY(reserve(&slots, &in, count * GANN_SLOT_BYTES));
  for (size_t i = 0; i < count; i++) {
    const gann_type *type = function->parameters[i];
    json_t *argument = type->kind == GANN_TYPE_RESULT ? NULL : json_array_get(json, given++);
    GANN_TRY(gann_blame(name, blame_number("argument", given - 1,
                                           read_as(&in, type, argument, i * GANN_SLOT_BYTES))));
  }
  GANN_CHECK(given == json_array_size(json), "%s takes %zu arguments", name, given - 1);
  instruction.frame_bytes = program->frames.count - in.frame;
  instruction.end_patch = program->patches.count;

  gann_value_kind result = function->parameters[0]->value;
  if (result == GANN_ALGEBRA_VALUE || result == GANN_CIRCUIT_VALUE) {
    GANN_CHECK(!in.varies, "%s takes only constants", name);
    return gann_run_constant(program, &instruction);
  }
  if (is_query(function)) GANN_TRY(pack_circuit(program, json));
  if (instruction.frame_bytes > program->largest_frame)
    program->largest_frame = instruction.frame_bytes;
  GANN_TRY(extend(&program->instructions, 1, sizeof instruction));
  ((gann_instruction *)program->instructions.items)[program->instructions.count - 1] = instruction;
  return GANN_OK;
}

static gann_status read_input(gann_program *program, json_t *json) {
  const char *dtype = NULL;
  json_t *sizes = NULL;
  json_error_t error;
  GANN_CHECK(json_unpack_ex(json, &error, 0, "{s:s, s:o!}", "dtype", &dtype, "shape", &sizes) == 0,
             "%s", error.text);
  gann_input_plan input = {.ndim = (int)json_array_size(sizes)};
  while (gann_dtype_name(input.dtype) && strcmp(gann_dtype_name(input.dtype), dtype) != 0)
    input.dtype++;
  GANN_CHECK(gann_dtype_name(input.dtype), "there is no dtype '%.20s'", dtype);
  GANN_CHECK(json_is_array(sizes) && input.ndim <= GANN_MAX_DIMS,
             "the shape must be a list of at most %d sizes", GANN_MAX_DIMS);
  for (int axis = 0; axis < input.ndim; axis++) {
    gann_linear *size = &input.sizes[axis];
    size->base = NAN;
    if (json_is_null(json_array_get(sizes, axis))) continue;
    GANN_TRY(read_linear(size, json_array_get(sizes, axis), true));
    GANN_CHECK(size->base >= 0 && size->slope >= 0, "a size is negative");
  }
  GANN_TRY(extend(&program->inputs, 1, sizeof input));
  ((gann_input_plan *)program->inputs.items)[program->inputs.count - 1] = input;
  return extend(&program->values, 1, sizeof(gann_value_plan));
}

static gann_status read_output(gann_program *program, json_t *json) {
  int64_t value = 0;
  GANN_TRY(read_value_number(&value, program, program->values.count, json, GANN_TENSOR_VALUE));
  plan_of(program, value)->last_patch = INT64_MAX;
  APPEND(&program->outputs, int64_t, value);
  return GANN_OK;
}

static gann_status read_each(gann_program *program, const char *what, json_t *list,
                             gann_status (*read)(gann_program *, json_t *)) {
  GANN_CHECK(json_is_array(list), "the %ss must be a list", what);
  for (size_t i = 0; i < json_array_size(list); i++)
    GANN_TRY(blame_number(what, i + 1, read(program, json_array_get(list, i))));
  return GANN_OK;
}

// The file's tensors are named by their numbers as values.
static gann_status read_constants(gann_program *program, const gann_archive *archive) {
  for (const char *name = NULL; (name = gann_archive_next_name(archive, name));) {
    char number[24];
    snprintf(number, sizeof number, "%" PRId64, program->values.count);
    APPEND(&program->values, gann_value_plan, .is_constant = true, .last_patch = -1);
    gann_tensor *constant = &plan_of(program, program->first_input++)->constant.tensor;
    GANN_TRY(gann_archive_get(constant, archive, number));
    GANN_TRY(gann_seal(constant));
  }
  return GANN_OK;
}

static gann_status read_pieces(int64_t sizes[2], const json_t *json) {
  GANN_CHECK(json_array_size(json) == 2, "expected the fewest and the most samples");
  GANN_TRY(read_integer(&sizes[0], json_array_get(json, 0), 1, LARGEST_SIZE));
  return read_integer(&sizes[1], json_array_get(json, 1), (double)sizes[0], LARGEST_SIZE);
}

static gann_status read_program(gann_program *program, const gann_archive *archive) {
  const char *version = gann_archive_text(archive, "gann.program.version");
  const char *text = gann_archive_text(archive, "gann.program");
  GANN_CHECK(version && text, "this is not a program, which gann.export writes%s",
             gann_archive_text(archive, "gann.description") ? ", but a file of gann.save's" : "");
  GANN_CHECK(strcmp(version, VERSION) == 0,
             "the program has format version %.20s, and this gann reads version %s", version,
             VERSION);

  json_error_t error;
  json_t *inputs = NULL, *instructions = NULL, *outputs = NULL, *pieces = NULL, *most = NULL;
  json_auto_t *description = json_loads(text, JSON_REJECT_DUPLICATES, &error);
  if (!description && error.text[0] == '\0') return GANN_FAIL(GANN_NO_MEMORY, "out of memory");
  GANN_CHECK(description &&
                 json_unpack_ex(description, &error, 0, "{s:o, s:o, s:o, s?o, s?o!}", "inputs",
                                &inputs, "instructions", &instructions, "outputs", &outputs,
                                "pieces", &pieces, "max_batch", &most) == 0,
             "the program is damaged: %s", error.text);

  if (pieces) GANN_TRY(gann_blame("pieces", read_pieces(program->piece_sizes, pieces)));
  if (most)
    GANN_TRY(gann_blame("max_batch", read_integer(&program->max_batch, most, 1, LARGEST_SIZE)));
  GANN_TRY(read_constants(program, archive));
  GANN_TRY(read_each(program, "input", inputs, read_input));
  GANN_TRY(read_each(program, "instruction", instructions, read_instruction));
  GANN_TRY(read_each(program, "output", outputs, read_output));
  for (int64_t value = 0; value < program->first_input; value++)
    GANN_CHECK(plan_of(program, value)->last_patch >= 0, "nothing uses the tensor %" PRId64, value);
  return GANN_OK;
}

gann_status gann_program_from_archive(gann_program **out, const gann_archive *archive) {
  GANN_ALLOC(*out, 1);
  **out = (gann_program){0};
  gann_status status = read_program(*out, archive);
  if (status != GANN_OK) {
    gann_program_release(*out);
    *out = NULL;
  }
  return status;
}

gann_status gann_program_load(gann_program **out, const char *path) {
  gann_archive *archive = NULL;
  GANN_TRY(gann_archive_load(&archive, path));
  gann_status status = gann_blame(path, gann_program_from_archive(out, archive));
  gann_archive_release(archive);
  return status;
}

void gann_program_release(gann_program *program) {
  if (!program) return;
  for (int64_t value = 0; value < program->values.count; value++)
    gann_value_release(&plan_of(program, value)->constant);
  gann_array *arrays[] = {&program->frames, &program->patches, &program->instructions,
                          &program->values, &program->inputs,  &program->outputs};
  for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) gann_free(arrays[i]->items);
  gann_free(program);
}
