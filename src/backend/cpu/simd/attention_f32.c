/* Attention for f32. */
#include "backend/cpu/simd/math.h"

#define T f32
#include "backend/cpu/simd/attention_template.h"
