#pragma once

#include <jansson.h>

#include "core/tensor.h"
#include "gann/io.h"

struct gann_archive {
  gann_tensor *tensors;
  int64_t count, capacity;
  json_t *positions; // of the tensors, by name
  json_t *texts;
};

// The name under which a safetensors header holds the texts.
#define GANN_TEXTS_NAME "__metadata__"
