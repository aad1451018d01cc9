/* The matrix product for f32 and c64. */
#define T f32
#define T_BYTES 4
#include "backend/cpu/simd/gemm_template.h"
