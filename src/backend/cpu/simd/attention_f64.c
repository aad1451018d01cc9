/* Attention for f64. */
#include "backend/cpu/simd/math.h"

#define T f64
#include "backend/cpu/simd/attention_template.h"
