/* Products with quantized weights, for CPUs with VNNI or SDOT. */
#include "backend/cpu/quantized_linear.h"

#if defined(__AVX2__) || defined(__aarch64__)
#define BYTE_DOTS 1
#define KERNELS tn_quantized_dots
#include "backend/cpu/simd/quantized_template.h"
#else
const tn_quantized_kernels TN_SIMD(tn_quantized_dots) = {0}; /* never chosen */
#endif
