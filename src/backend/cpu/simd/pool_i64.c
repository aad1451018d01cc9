/* Pooling for every integer dtype but u64. */
#define T i64
#define T_BYTES 8
#define LOWEST INT64_MIN
#define MAX_ONLY
#include "backend/cpu/simd/pool_template.h"
