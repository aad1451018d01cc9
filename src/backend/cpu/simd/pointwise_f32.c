/* The pointwise kernels for f32. */
#include "backend/cpu/simd/sleef_math.h"

#define FAMILY IF_FLOAT
#define DTYPE f32
#define T f32
#include "backend/cpu/simd/rows.h"
