/* Blending for f32. */
#define T f32
#define T_BYTES 4
#include "backend/cpu/simd/blend_template.h"
