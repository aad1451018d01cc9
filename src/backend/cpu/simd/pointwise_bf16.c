/* The pointwise kernels for bf16. */
#define DTYPE bf16
#include "backend/cpu/simd/half_rows.h"
