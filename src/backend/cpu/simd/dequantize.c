/* Widening quantized blocks to f32. */
#include "backend/cpu/dequantize.h"

#include "backend/cpu/simd/quantized.h"

INLINE void store_run(f32 *values, quantized_run run) {
    UNROLLED for (int k = 0; k < RUN_VECTORS; k++) {
        store_f32(values + k * LANES(f32), widen_run(run, k));
    }
}

#define WIDEN(ID, name, count_in_block)                                                          \
    static void widen_##name(const void *restrict blocks, int64_t count, f32 *restrict values) { \
        for (const tn_block_##name *block = blocks; count--; block++, values += count_in_block)  \
            UNROLLED for (int r = 0; r < count_in_block / RUN_VALUES; r++) {                     \
                store_run(values + r * RUN_VALUES, unpack_##name(block, r));                     \
            }                                                                                    \
    }
TN_QUANTS(WIDEN)

#define ENTRY(ID, name, count_in_block) [TN_##ID] = widen_##name,
const tn_dequantize_kernels TN_SIMD(tn_dequantize_kernels) = {{TN_QUANTS(ENTRY)}};
