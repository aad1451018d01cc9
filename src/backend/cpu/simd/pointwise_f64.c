/* The pointwise kernels for f64. */
#include "backend/cpu/simd/sleef_math.h"

#define FAMILY IF_FLOAT
#define DTYPE f64
#define T f64
#include "backend/cpu/simd/rows.h"
