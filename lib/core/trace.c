// A text of the operations that run, a line for each: cumsum{axis=1, reverse=false} 3x4 -> 3x4
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/op.h"

static _Thread_local struct {
  FILE *stream;
  char *text;
  size_t length;
} trace;

static void write_integers(const int64_t *values, size_t count) {
  for (size_t i = 0; i < count; i++) fprintf(trace.stream, "%s%" PRId64, i ? " " : "", values[i]);
}

static void write_attribute(const gann_attribute *field, const void *value) {
  const gann_shape *shape = value;
  fprintf(trace.stream, "%s=", field->name);
  switch (field->type) {
  case GANN_ATTRIBUTE_BOOL: fputs(*(const bool *)value ? "true" : "false", trace.stream); break;
  case GANN_ATTRIBUTE_INT: fprintf(trace.stream, "%d", *(const int *)value); break;
  case GANN_ATTRIBUTE_INTEGERS: write_integers(value, field->size / sizeof(int64_t)); break;
  case GANN_ATTRIBUTE_NUMBER: fprintf(trace.stream, "%g", *(const double *)value); break;
  case GANN_ATTRIBUTE_SHAPE: write_integers(shape->sizes, shape->ndim); break;
  case GANN_ATTRIBUTE_OBJECT: fputs("...", trace.stream); break;
  }
}

static void write_shapes(const gann_tensor *const *tensors, int count) {
  for (int i = 0; i < count; i++)
    fprintf(trace.stream, "%s %s", i ? "," : "",
            tensors[i] && tensors[i]->storage ? GANN_SIZES(tensors[i]) : "none");
}

static void write_call(const gann_call *call) {
  const gann_attribute *fields = call->op->attributes.fields;
  fputs(call->op->name, trace.stream);
  for (const gann_attribute *field = fields; field && field->name; field++) {
    fputs(field == fields ? "{" : ", ", trace.stream);
    write_attribute(field, (const char *)call->attributes + field->offset);
  }
  if (fields) fputs("}", trace.stream);
  write_shapes(call->inputs, call->input_count);
  fputs(" ->", trace.stream);
  write_shapes((const gann_tensor *const *)call->outputs, call->output_count);
  fputs("\n", trace.stream);
}

gann_status gann_start_trace(void) {
  GANN_CHECK(!trace.stream, "trace: another trace is running");
  trace.stream = open_memstream(&trace.text, &trace.length);
  if (!trace.stream) return GANN_FAIL(GANN_NO_MEMORY, "trace: out of memory");
  gann_set_observer(write_call);
  return GANN_OK;
}

gann_status gann_finish_trace(gann_tensor *text) {
  GANN_CHECK(trace.stream, "trace: none is running");
  gann_set_observer(NULL);
  gann_status status =
      fclose(trace.stream) != 0
          ? GANN_FAIL(GANN_NO_MEMORY, "trace: out of memory")
          : gann_empty(text, GANN_SHAPE((int64_t)trace.length), GANN_UINT8, GANN_CPU);
  if (status == GANN_OK) memcpy(gann_data(text), trace.text, trace.length);
  free(trace.text);
  trace.stream = NULL;
  return status;
}
