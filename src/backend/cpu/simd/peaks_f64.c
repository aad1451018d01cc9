/* Finding peaks in f64. */
#define T f64
#define T_BYTES 8
#include "backend/cpu/simd/peaks_template.h"
