/* The FFT's kernels for f32. */
#define T f32
#define T_BYTES 4
#include "backend/cpu/simd/fft_template.h"
