/* Layer normalization for f32. */
#define T f32
#define T_BYTES 4
#include "backend/cpu/simd/norm_template.h"
