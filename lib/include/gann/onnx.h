// Writes ONNX files. gann.export makes their graphs.
#pragma once

#include "io.h"

// The archive's tensors are the initializers, and its text "graph" is JSON:
//
//   {"opset": 18, "inputs": [VALUE, ...], "outputs": [VALUE, ...], "nodes": [NODE, ...]}
//   VALUE is [name, ONNX's number for the dtype, [size or name, ...]]
//   NODE is [operator, [input, ...], [output, ...], [[name, "i" | "f" | "s" | "ints", value], ...]]
gann_status gann_save_onnx(const char *path, const gann_archive *graph);
