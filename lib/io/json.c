// jansson's trees, to and from flat lists of tokens. Its parser limits nesting to 2,048 levels.
#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <math.h>
#include <string.h>

#include "core/memory.h"
#include "core/tensor.h"
#include "gann/io.h"

enum { VALUE_LIMIT_MB = 32, VALUE_LIMIT = VALUE_LIMIT_MB << 20 };

struct gann_json {
  json_t *root; // holds the tokens' strings
  gann_json_token *tokens;
};

static int64_t count_tokens(json_t *value) {
  int64_t count = 1;
  size_t index = 0;
  const char *key = NULL;
  json_t *item = NULL;
  json_array_foreach(value, index, item) { count += count_tokens(item); }
  json_object_foreach(value, key, item) { count += 1 + count_tokens(item); }
  return count;
}

static gann_json_token token_of(const json_t *value) {
  switch (json_typeof(value)) {
  case JSON_NULL: return (gann_json_token){.kind = GANN_JSON_NULL};
  case JSON_TRUE: return (gann_json_token){.kind = GANN_JSON_BOOLEAN, .number = 1};
  case JSON_FALSE: return (gann_json_token){.kind = GANN_JSON_BOOLEAN};
  case JSON_ARRAY:
    return (gann_json_token){.kind = GANN_JSON_ARRAY, .size = (int)json_array_size(value)};
  case JSON_OBJECT:
    return (gann_json_token){.kind = GANN_JSON_OBJECT, .size = (int)json_object_size(value)};
  case JSON_STRING:
    return (gann_json_token){GANN_JSON_STRING, (int)json_string_length(value),
                             .text = json_string_value(value)};
  default: return (gann_json_token){.kind = GANN_JSON_NUMBER, .number = json_number_value(value)};
  }
}

// Returns the end of the tokens that it wrote.
static gann_json_token *flatten(gann_json_token *next, json_t *value) {
  size_t index = 0;
  const char *key = NULL;
  json_t *item = NULL;
  *next++ = token_of(value);
  json_array_foreach(value, index, item) { next = flatten(next, item); }
  json_object_foreach(value, key, item) {
    *next++ = (gann_json_token){GANN_JSON_STRING, (int)strlen(key), .text = key};
    next = flatten(next, item);
  }
  return next;
}

static gann_status refuse(const char *text, size_t start, const json_error_t *error) {
  if (error->text[0] == '\0') return GANN_FAIL(GANN_NO_MEMORY, "out of memory");
  GANN_CHECK(error->position < VALUE_LIMIT, "a JSON value is larger than the limit of %d MB",
             VALUE_LIMIT_MB);
  int64_t line = gann_max(error->line, 1);
  for (size_t i = 0; i < start; i++) line += text[i] == '\n';
  return GANN_FAIL(GANN_INVALID, "line %" PRId64 ": %s", line, error->text);
}

gann_status gann_json_parse(gann_json **out, int64_t *end, const void *text, size_t size,
                            size_t start) {
  GANN_CHECK(start <= size && size <= INT_MAX, "JSON text is limited to 2 GB");
  size_t flags =
      JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL;
  json_error_t error;
  size_t most = gann_min((int64_t)(size - start), VALUE_LIMIT);
  json_auto_t *root = json_loadb((const char *)text + start, most, flags, &error);
  if (!root) return refuse(text, start, &error);
  *end = (int64_t)start + error.position;

  GANN_AUTO_FREE gann_json_token *tokens = NULL;
  GANN_ALLOC(tokens, count_tokens(root));
  flatten(tokens, root);
  GANN_ALLOC(*out, 1);
  **out = (gann_json){json_incref(root), tokens};
  tokens = NULL;
  return GANN_OK;
}

const gann_json_token *gann_json_tokens(const gann_json *json) { return json->tokens; }

void gann_json_release(gann_json *json) {
  if (!json) return;
  json_decref(json->root);
  gann_free(json->tokens);
  gann_free(json);
}

static json_t *number_value(double number) {
  bool whole =
      number == trunc(number) && fabs(number) <= 0x1p53 && !(number == 0 && signbit(number));
  return whole ? json_integer((json_int_t)number) : json_real(number);
}

// Builds the value at *next and moves that past it. NULL if JSON cannot hold the value.
static json_t *build(const gann_json_token **next) {
  const gann_json_token *token = (*next)++;
  if (token->kind == GANN_JSON_NULL) return json_null();
  if (token->kind == GANN_JSON_BOOLEAN) return json_boolean(token->number != 0);
  if (token->kind == GANN_JSON_NUMBER) return number_value(token->number);
  if (token->kind == GANN_JSON_STRING) return json_stringn(token->text, token->size);

  json_auto_t *container = token->kind == GANN_JSON_ARRAY ? json_array() : json_object();
  for (int i = 0; i < token->size; i++) {
    const gann_json_token *key = token->kind == GANN_JSON_OBJECT ? (*next)++ : NULL;
    json_t *item = build(next);
    if (key ? json_object_set_new(container, key->text, item)
            : json_array_append_new(container, item))
      return NULL;
  }
  return json_incref(container);
}

gann_status gann_json_print(gann_tensor *text, const gann_json_token *tokens) {
  json_auto_t *root = build(&tokens);
  GANN_CHECK(root, "JSON holds only finite numbers and UTF-8 text");
  size_t flags = JSON_ENCODE_ANY | JSON_COMPACT, size = json_dumpb(root, NULL, 0, flags);
  GANN_TRY(gann_empty(text, GANN_SHAPE(size), GANN_UINT8, GANN_CPU));
  bool printed = size > 0 && json_dumpb(root, gann_data(text), size, flags) == size;
  return printed ? GANN_OK : GANN_FAIL(GANN_NO_MEMORY, "out of memory");
}
