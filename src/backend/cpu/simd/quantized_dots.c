/* Products with quantized weights, for CPUs with VNNI or SDOT. */
#include "backend/cpu/quantized_linear.h"
#include "backend/cpu/simd/vector.h"

/* Clang's assembler goes by a function's target, where GCC's takes the directive beside SDOT. */
#if defined(__clang__) && defined(__aarch64__)
#pragma clang attribute push(__attribute__((target("dotprod"))), apply_to = function)
#endif

#if defined(__AVX2__) || defined(__aarch64__)
#define BYTE_DOTS 1
#define KERNELS tn_quantized_dots
#include "backend/cpu/simd/quantized_template.h"
#else
const tn_quantized_kernels TN_SIMD(tn_quantized_dots) = {0}; /* never chosen */
#endif

#if defined(__clang__) && defined(__aarch64__)
#pragma clang attribute pop
#endif
