/* Pooling for u64. */
#define T u64
#define T_BYTES 8
#define LOWEST 0
#define MAX_ONLY
#include "backend/cpu/simd/pool_template.h"
