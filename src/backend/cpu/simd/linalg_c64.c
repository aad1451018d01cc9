/* Linear algebra for c64. */
#define T f32
#define T_BYTES 4
#define COMPLEX 1
#define DTYPE c64
#include "backend/cpu/simd/linalg_template.h"
#include "backend/cpu/simd/panel_template.h"
