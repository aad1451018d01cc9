/* Widening quantized blocks to f32, and making them. */
#include "backend/cpu/dequantize.h"

#include "backend/cpu/cast.h"
#include "backend/cpu/simd/quantized.h"
#include "backend/cpu/simd/slice.h"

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

/* Making blocks. Each rounding is the one that GGUF's own tools make. */

INLINE f32 store_scale(u8 to[2], f32 scale) {
    u16 half;
    tn_convert(&half, TN_F16, &scale, TN_F32, 1);
    memcpy(to, &half, sizeof half);
    return scale == 0 ? 0 : 1 / scale;
}

/* Rounds toward 0. A value that is not finite gives 0: its block's scale is then not finite, or is
 * 0 as an f16. */
INLINE vi32 truncate_codes(vf32 x) {
    return __builtin_convertvector((vf32)((vi32)x & (magnitude_bits(x) < 0x7f800000)), vi32);
}

static void narrow_q8_0(const f32 *restrict values, int64_t count, void *restrict blocks) {
    for (tn_block_q8_0 *block = blocks; count--; block++, values += TN_SLICE_VALUES) {
        f32 inverse = store_scale(block->scale, largest_magnitude(values) / 127);
        UNROLLED for (int i = 0; i < TN_SLICE_VALUES; i += LANES(f32)) {
            /* Halves go away from 0. */
            vi32 doubled = truncate_codes(load_f32(values + i) * inverse * 2);
            store_codes(block->codes + i, (doubled + 1 + (doubled >> 31)) >> 1);
        }
    }
}

/* The first value of the largest magnitude. */
INLINE f32 extreme_of(const f32 *values) {
    f32 largest = largest_magnitude(values);
    vi32 first = splat_i32(0);
    UNROLLED for (int i = 0; i < TN_SLICE_VALUES; i += LANES(f32)) {
        vi32 is_largest = magnitude_bits(load_f32(values + i)) == (vi32)splat_f32(largest);
        first = greater(first, is_largest & (TN_SLICE_VALUES - i - numbers_i32()));
    }
    return values[TN_SLICE_VALUES - fold_lanes(first, true)];
}

INLINE vi32 nibble_codes(const f32 *values, f32 inverse) {
    vi32 codes = truncate_codes(load_f32(values) * inverse + 8.5F);
    return codes + (codes > 15);
}

static void narrow_q4_0(const f32 *restrict values, int64_t count, void *restrict blocks) {
    for (tn_block_q4_0 *block = blocks; count--; block++, values += TN_SLICE_VALUES) {
        f32 inverse = store_scale(block->scale, extreme_of(values) / -8);
        UNROLLED for (int i = 0; i < RUN_VALUES; i += LANES(f32)) {
            store_codes(block->low + i, nibble_codes(values + i, inverse) |
                                            nibble_codes(values + RUN_VALUES + i, inverse) << 4);
        }
    }
}

#define ENTRY(ID, name, count_in_block) [TN_##ID] = widen_##name,
const tn_dequantize_kernels TN_SIMD(tn_dequantize_kernels) = {
    {TN_QUANTS(ENTRY)}, {[TN_Q8_0] = narrow_q8_0, [TN_Q4_0] = narrow_q4_0}};
