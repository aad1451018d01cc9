/* Small matrices of c128. */
#define T f64
#define T_BYTES 8
#define COMPLEX 1
#define KERNELS TN_SIMD(tn_small_linalg_c128)
#include "backend/cpu/simd/linalg_template.h"
