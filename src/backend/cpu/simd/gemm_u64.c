/* The matrix product for 64-bit integers. */
#define T u64
#define T_BYTES 8
#include "backend/cpu/simd/gemm_template.h"
