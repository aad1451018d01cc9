/* The pointwise kernels for c128. */
#define PART f64
#include "backend/cpu/simd/complex_rows.h"
