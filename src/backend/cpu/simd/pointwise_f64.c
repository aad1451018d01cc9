/* The pointwise kernels for f64. */
#include "backend/cpu/pointwise.h"
#include "backend/cpu/simd/sleef_math.h"

#define T f64
#include "backend/cpu/simd/float_rows.h"
