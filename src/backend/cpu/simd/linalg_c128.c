/* Linear algebra for c128. */
#define T f64
#define T_BYTES 8
#define COMPLEX 1
#define DTYPE c128
#include "backend/cpu/simd/linalg_template.h"
#include "backend/cpu/simd/panel_template.h"
