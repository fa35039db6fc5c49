// Formulas on gann_real. In C that is double. In C++ they are templates that follow their
// arguments, so that a GPU computes float32 in float: cast constants and options to gann_real.
#pragma once

#include "core/formula.h"

#ifdef __cplusplus
#define GANN_REAL_FORMULA extern "C++" template <typename gann_real> inline __host__ __device__
#define GANN_REAL_STRUCT(name) extern "C++" template <typename gann_real> struct name
#define GANN_OF_REAL(name) name<gann_real>
#else
typedef double gann_real;
#define GANN_REAL_FORMULA GANN_FORMULA
#define GANN_REAL_STRUCT(name)                                                                     \
  typedef struct name name;                                                                        \
  struct name
#define GANN_OF_REAL(name) name
#endif
