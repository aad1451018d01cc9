/* Pooling for f32. */
#define T f32
#define T_BYTES 4
#define LOWEST (-__builtin_inff())
#include "backend/cpu/simd/pool_template.h"
