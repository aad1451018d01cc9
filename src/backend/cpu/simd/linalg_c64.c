/* Small matrices of c64. */
#define T f32
#define T_BYTES 4
#define COMPLEX 1
#define KERNELS TN_SIMD(tn_small_linalg_c64)
#include "backend/cpu/simd/linalg_template.h"
