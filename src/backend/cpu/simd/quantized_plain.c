/* Products with quantized weights, for every CPU. */
#define BYTE_DOTS 0
#define KERNELS tn_quantized_plain
#include "backend/cpu/simd/quantized_template.h"
