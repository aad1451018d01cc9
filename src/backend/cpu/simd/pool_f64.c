/* Pooling for f64. */
#define T f64
#define T_BYTES 8
#define LOWEST (-__builtin_inf())
#include "backend/cpu/simd/pool_template.h"
