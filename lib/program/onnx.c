// Turns a graph's JSON into protobuf-c's messages for onnx.proto, and writes those.
#include "gann/onnx.h"

#include <jansson.h>
#include <string.h>

#include "core/memory.h"
#include "core/tensor.h"
#include "gann/ops.h"
#include "io/archive.h"
#include "io/file.h"
#include "onnx.pb-c.h"

enum { IR_VERSION = 8 };

// The messages' memory, which is freed all at once. Their strings belong to the JSON.
typedef struct block {
  struct block *next;
  gann_tensor held; // an initializer's elements
  max_align_t bytes[];
} block;

static void free_blocks(block **blocks) {
  while (*blocks) {
    block *freed = *blocks;
    *blocks = freed->next;
    gann_release(&freed->held);
    gann_free(freed);
  }
}

static void *take(block **blocks, size_t bytes) {
  block *added = gann_alloc(1, sizeof(block) + bytes);
  if (!added) return NULL;
  *added = (block){.next = *blocks};
  *blocks = added;
  return added->bytes;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TAKE(pointer, count)                                                                       \
  do {                                                                                             \
    (pointer) = take(blocks, (count) * sizeof *(pointer));                                         \
    if (!(pointer)) return GANN_NO_MEMORY;                                                         \
  } while (0)

#define NEW(pointer, type)                                                                         \
  do {                                                                                             \
    TAKE(pointer, 1);                                                                              \
    onnx__##type##__init(pointer);                                                                 \
  } while (0)

// Fills a repeated field from a JSON list, with read(&item, blocks, json).
#define READ_LIST(message, field, list, read)                                                      \
  do {                                                                                             \
    (message)->n_##field = json_array_size(list);                                                  \
    TAKE((message)->field, (message)->n_##field);                                                  \
    for (size_t i = 0; i < (message)->n_##field; i++)                                              \
      GANN_TRY(read(&(message)->field[i], blocks, json_array_get(list, i)));                       \
  } while (0)
// NOLINTEND(bugprone-macro-parentheses)

#define UNPACK(json, ...) GANN_CHECK(json_unpack(json, __VA_ARGS__) == 0, "the graph is damaged")

static gann_status read_name(char **out, block **blocks, json_t *json) {
  (void)blocks;
  UNPACK(json, "s", out);
  return GANN_OK;
}

static gann_status read_integer(int64_t *out, block **blocks, json_t *json) {
  (void)blocks;
  GANN_CHECK(json_is_integer(json), "the graph is damaged");
  *out = json_integer_value(json);
  return GANN_OK;
}

static gann_status read_attribute(Onnx__AttributeProto **out, block **blocks, json_t *json) {
  NEW(*out, attribute_proto);
  Onnx__AttributeProto *attribute = *out;
  const char *kind = NULL;
  json_t *value = NULL;
  UNPACK(json, "[sso!]", &attribute->name, &kind, &value);
  attribute->has_type = true;
  if (strcmp(kind, "ints") == 0) {
    attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS;
    READ_LIST(attribute, ints, value, read_integer);
  } else if (strcmp(kind, "s") == 0) {
    attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING;
    attribute->has_s = true;
    UNPACK(value, "s%", &attribute->s.data, &attribute->s.len);
  } else if (strcmp(kind, "f") == 0) {
    attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT;
    attribute->has_f = true;
    attribute->f = (float)json_number_value(value);
  } else {
    attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT;
    attribute->has_i = true;
    GANN_TRY(read_integer(&attribute->i, blocks, value));
  }
  return GANN_OK;
}

static gann_status read_node(Onnx__NodeProto **out, block **blocks, json_t *json) {
  NEW(*out, node_proto);
  json_t *inputs = NULL, *outputs = NULL, *attributes = NULL;
  UNPACK(json, "[sooo!]", &(*out)->op_type, &inputs, &outputs, &attributes);
  READ_LIST(*out, input, inputs, read_name);
  READ_LIST(*out, output, outputs, read_name);
  READ_LIST(*out, attribute, attributes, read_attribute);
  return GANN_OK;
}

static gann_status read_size(Onnx__TensorShapeProto__Dimension **out, block **blocks,
                             json_t *json) {
  NEW(*out, tensor_shape_proto__dimension);
  if (json_is_string(json)) {
    (*out)->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
    return read_name(&(*out)->dim_param, blocks, json);
  }
  (*out)->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
  return read_integer(&(*out)->dim_value, blocks, json);
}

static gann_status read_value(Onnx__ValueInfoProto **out, block **blocks, json_t *json) {
  NEW(*out, value_info_proto);
  NEW((*out)->type, type_proto);
  NEW((*out)->type->tensor_type, type_proto__tensor);
  (*out)->type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
  Onnx__TypeProto__Tensor *type = (*out)->type->tensor_type;
  json_t *sizes = NULL;
  UNPACK(json, "[sio!]", &(*out)->name, &type->elem_type, &sizes);
  type->has_elem_type = true;
  NEW(type->shape, tensor_shape_proto);
  READ_LIST(type->shape, dim, sizes, read_size);
  return GANN_OK;
}

static gann_status read_tensor(Onnx__TensorProto **out, block **blocks, const gann_archive *archive,
                               const char *name) {
  NEW(*out, tensor_proto);
  gann_tensor *held = &(*blocks)->held;
  GANN_AUTO gann_tensor x = {0}, host = {0};
  GANN_TRY(gann_archive_get(&x, archive, name));
  GANN_TRY(gann_convert(&host, &x, x.dtype, GANN_CPU));
  GANN_TRY(gann_packed(held, &host));

  Onnx__TensorProto *tensor = *out;
  tensor->name = (char *)name;
  tensor->n_dims = held->shape.ndim;
  tensor->dims = held->shape.sizes;
  tensor->has_data_type = tensor->has_raw_data = true;
  tensor->data_type = GANN_FOR_DTYPE(
      x.dtype, ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT, ONNX__TENSOR_PROTO__DATA_TYPE__DOUBLE,
      ONNX__TENSOR_PROTO__DATA_TYPE__INT64, ONNX__TENSOR_PROTO__DATA_TYPE__UINT8);
  tensor->raw_data =
      (ProtobufCBinaryData){gann_numel(held) * gann_dtype_size(x.dtype), gann_data(held)};
  return GANN_OK;
}

static gann_status read_model(Onnx__ModelProto *model, block **blocks, json_t *json,
                              const gann_archive *archive) {
  json_t *inputs = NULL, *outputs = NULL, *nodes = NULL, *opset = NULL;
  UNPACK(json, "{s:o, s:o, s:o, s:o!}", "opset", &opset, "inputs", &inputs, "outputs", &outputs,
         "nodes", &nodes);
  TAKE(model->opset_import, 1);
  NEW(model->opset_import[0], operator_set_id_proto);
  model->n_opset_import = 1;
  model->opset_import[0]->has_version = true;
  GANN_TRY(read_integer(&model->opset_import[0]->version, blocks, opset));

  NEW(model->graph, graph_proto);
  Onnx__GraphProto *graph = model->graph;
  graph->name = model->producer_name;
  READ_LIST(graph, input, inputs, read_value);
  READ_LIST(graph, output, outputs, read_value);
  READ_LIST(graph, node, nodes, read_node);
  TAKE(graph->initializer, archive->count);
  for (const char *name = NULL; (name = gann_archive_next_name(archive, name));)
    GANN_TRY(read_tensor(&graph->initializer[graph->n_initializer++], blocks, archive, name));
  return GANN_OK;
}

typedef struct stream_buffer {
  ProtobufCBuffer buffer;
  FILE *stream;
} stream_buffer;

static void append(ProtobufCBuffer *buffer, size_t size, const uint8_t *bytes) {
  if (size > 0) fwrite(bytes, 1, size, ((stream_buffer *)buffer)->stream);
}

static gann_status print_model(FILE *stream, const void *model) {
  GANN_CHECK(onnx__model_proto__get_packed_size(model) <= INT32_MAX,
             "an ONNX file holds at most 2 GB");
  onnx__model_proto__pack_to_buffer(model, &(stream_buffer){{append}, stream}.buffer);
  return GANN_OK;
}

gann_status gann_save_onnx(const char *path, const gann_archive *graph) {
  const char *text = gann_archive_text(graph, "graph");
  json_auto_t *json = text ? json_loads(text, 0, NULL) : NULL;
  __attribute__((cleanup(free_blocks))) block *blocks = NULL;
  Onnx__ModelProto model = ONNX__MODEL_PROTO__INIT;
  model.has_ir_version = true;
  model.ir_version = IR_VERSION;
  model.producer_name = "gann";
  model.producer_version = (char *)gann_version();
  GANN_TRY(read_model(&model, &blocks, json, graph));
  return gann_print_file(path, print_model, &model);
}
