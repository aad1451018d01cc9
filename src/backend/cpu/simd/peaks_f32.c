/* Finding peaks in f32. */
#define T f32
#define T_BYTES 4
#include "backend/cpu/simd/peaks_template.h"
