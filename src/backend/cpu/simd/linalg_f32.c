/* Linear algebra for f32. */
#define T f32
#define T_BYTES 4
#define COMPLEX 0
#define DTYPE f32
#include "backend/cpu/simd/linalg_template.h"
#include "backend/cpu/simd/panel_template.h"
