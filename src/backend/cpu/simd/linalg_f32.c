/* Small matrices of f32. */
#define T f32
#define T_BYTES 4
#define COMPLEX 0
#define KERNELS TN_SIMD(tn_small_linalg_f32)
#include "backend/cpu/simd/linalg_template.h"
