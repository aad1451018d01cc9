/* The pointwise kernels for f16. */
#define DTYPE f16
#include "backend/cpu/simd/half_rows.h"
