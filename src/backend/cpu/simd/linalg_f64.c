/* Linear algebra for f64. */
#define T f64
#define T_BYTES 8
#define COMPLEX 0
#define DTYPE f64
#include "backend/cpu/simd/linalg_template.h"
#include "backend/cpu/simd/panel_template.h"
