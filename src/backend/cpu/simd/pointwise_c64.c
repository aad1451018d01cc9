/* The pointwise kernels for c64. */
#define PART f32
#include "backend/cpu/simd/complex_rows.h"
