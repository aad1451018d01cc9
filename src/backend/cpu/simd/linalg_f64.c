/* Small matrices of f64. */
#define T f64
#define T_BYTES 8
#define COMPLEX 0
#define KERNELS TN_SIMD(tn_small_linalg_f64)
#include "backend/cpu/simd/linalg_template.h"
