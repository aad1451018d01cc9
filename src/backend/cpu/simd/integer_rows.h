/* The words and then the kernels of the integer type T, whose unsigned twin is U. */
#include "backend/cpu/simd/words/template.h"

#define FAMILY IF_INTEGER
#define DTYPE T
#include "backend/cpu/simd/words/integer.h"

#include "backend/cpu/simd/rows.h"
#undef T
#undef U
