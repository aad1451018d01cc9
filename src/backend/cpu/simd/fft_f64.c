/* The FFT's kernels for f64. */
#define T f64
#define T_BYTES 8
#include "backend/cpu/simd/fft_template.h"
