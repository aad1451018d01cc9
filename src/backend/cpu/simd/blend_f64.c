/* Blending for f64. */
#define T f64
#define T_BYTES 8
#include "backend/cpu/simd/blend_template.h"
