/* The matrix product for f64 and c128. */
#define T f64
#define T_BYTES 8
#include "backend/cpu/simd/gemm_template.h"
