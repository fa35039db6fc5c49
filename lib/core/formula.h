// Marks scalar code that the CPU and CUDA back ends both compile.
#pragma once

#ifdef __CUDACC__
#define GANN_FORMULA static inline __host__ __device__
#else
#define GANN_FORMULA static inline
#endif
