/* The matrix product for 32-bit integers. */
#define T u32
#define T_BYTES 4
#include "backend/cpu/simd/gemm_template.h"
