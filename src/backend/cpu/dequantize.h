/* The kernels under DEQUANTIZE and QUANTIZE. */
#ifndef TN_BACKEND_CPU_DEQUANTIZE_H
#define TN_BACKEND_CPU_DEQUANTIZE_H

#include "backend/cpu/isa.h"
#include "kernel/quantized.h"

typedef struct {
    /* By format: writes the values of `count` adjacent blocks. */
    void (*widen[TN_QUANT_LIMIT])(const void *blocks, int64_t count, float *values);
    /* The reverse, for Q8_0 and Q4_0. */
    void (*narrow[TN_QUANT_LIMIT])(const float *values, int64_t count, void *blocks);
} tn_dequantize_kernels;

TN_SIMD_DECLARE(tn_dequantize_kernels, tn_dequantize_kernels);

#endif
