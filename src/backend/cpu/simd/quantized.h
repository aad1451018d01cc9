/* Unpacking quantized blocks (kernel/quantized.h) in registers, a run of 16 values at a time. */
#ifndef TN_BACKEND_CPU_SIMD_QUANTIZED_H
#define TN_BACKEND_CPU_SIMD_QUANTIZED_H

#include "backend/cpu/simd/vector.h"
#include "kernel/quantized.h"

enum { RUN_VALUES = 16, RUN_VECTORS = RUN_VALUES / LANES(f32) };

typedef u8 run_bytes __attribute__((vector_size(RUN_VALUES)));

/* The values are scale * codes + offset, with signed codes. An offset of -0 adds nothing. */
typedef struct {
    run_bytes codes;
    f32 scale, offset;
} quantized_run;

INLINE run_bytes load_run(const u8 *from) {
    run_bytes bytes;
    memcpy(&bytes, from, sizeof bytes);
    return bytes;
}

INLINE f32 load_half(const u8 from[2]) {
    u16 bits;
    memcpy(&bits, from, sizeof bits);
#if defined(__F16C__)
    return _cvtsh_ss(bits);
#elif defined(__aarch64__)
    return vgetq_lane_f32(vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16(bits))), 0);
#else
    u32 wide = (u32)(bits & 0x7fff) << 13;
    wide += wide >= 0x7c00U << 13 ? 224U << 23 : 112U << 23;
    f32 normal;
    memcpy(&normal, &wide, sizeof normal);
    f32 magnitude = bits & 0x7c00 ? normal : (f32)(bits & 0x3ff) * 0x1p-24F;
    return bits & 0x8000 ? -magnitude : magnitude;
#endif
}

INLINE run_bytes nibbles(const u8 *from, int upper) {
    return upper ? load_run(from) >> 4 : load_run(from) & 15;
}

/* 16 for each set bit of two bytes, from the lowest. */
INLINE run_bytes fifth_bits(const u8 *from) {
    typedef u64 words __attribute__((vector_size(RUN_VALUES)));
    words spread = {from[0] * 0x0101010101010101U, from[1] * 0x0101010101010101U};
    return (run_bytes)((run_bytes)(spread & 0x8040201008040201U) != 0) & 16;
}

/* Each unpack function gives run `r` of a block. Call it in an unrolled loop. */

INLINE quantized_run unpack_q4_0(const tn_block_q4_0 *b, int r) {
    return (quantized_run){nibbles(b->low, r) - 8, load_half(b->scale), -0.0F};
}

INLINE quantized_run unpack_q4_1(const tn_block_q4_1 *b, int r) {
    return (quantized_run){nibbles(b->low, r), load_half(b->scale), load_half(b->offset)};
}

INLINE quantized_run unpack_q5_0(const tn_block_q5_0 *b, int r) {
    run_bytes codes = nibbles(b->low, r) | fifth_bits(b->high + 2 * r);
    return (quantized_run){codes - 16, load_half(b->scale), -0.0F};
}

INLINE quantized_run unpack_q5_1(const tn_block_q5_1 *b, int r) {
    run_bytes codes = nibbles(b->low, r) | fifth_bits(b->high + 2 * r);
    return (quantized_run){codes, load_half(b->scale), load_half(b->offset)};
}

INLINE quantized_run unpack_q8_0(const tn_block_q8_0 *b, int r) {
    return (quantized_run){load_run(b->codes + r * RUN_VALUES), load_half(b->scale), -0.0F};
}

INLINE quantized_run grouped(run_bytes codes, const u8 *scale, const u8 *min_scale,
                             tn_quant_group group) {
    return (quantized_run){codes, load_half(scale) * (f32)group.factor,
                           -(load_half(min_scale) * (f32)group.minimum)};
}

INLINE quantized_run unpack_q4_k(const tn_block_q4_k *b, int r) {
    int g = r / 2, i = r % 2 * RUN_VALUES;
    return grouped(nibbles(b->low[g / 2] + i, g % 2), b->scale, b->min_scale,
                   tn_unpack_group(b->groups, g));
}

INLINE quantized_run unpack_q5_k(const tn_block_q5_k *b, int r) {
    int g = r / 2, i = r % 2 * RUN_VALUES;
    run_bytes high = (run_bytes)((load_run(b->high + i) & (u8)(1 << g)) != 0) & 16;
    return grouped(nibbles(b->low[g / 2] + i, g % 2) | high, b->scale, b->min_scale,
                   tn_unpack_group(b->groups, g));
}

INLINE quantized_run unpack_q6_k(const tn_block_q6_k *b, int r) {
    int h = r / 8, i = r % 8 * RUN_VALUES;
    run_bytes high = load_run(b->high[h] + i % 32) >> (i / 32 * 2) & 3;
    run_bytes codes = nibbles(b->low[h] + i % 64, i / 64) | high << 4;
    return (quantized_run){codes - 32, load_half(b->scale) * (f32)b->factors[r], -0.0F};
}

/* Vector `k` of the RUN_VECTORS that hold a run's codes. */
INLINE vi32 widen_codes(run_bytes codes, int k) {
#if VECTOR_BYTES == 64
    (void)k;
    return (vi32)_mm512_cvtepi8_epi32((__m128i)codes);
#elif VECTOR_BYTES == 32
    __m128i all = (__m128i)codes;
    return (vi32)_mm256_cvtepi8_epi32(k ? _mm_unpackhi_epi64(all, all) : all);
#elif defined(__x86_64__)
    __m128i all = (__m128i)codes;
    __m128i half = k / 2 ? _mm_unpackhi_epi8(all, all) : _mm_unpacklo_epi8(all, all);
    return (vi32)(k % 2 ? _mm_unpackhi_epi16(half, half) : _mm_unpacklo_epi16(half, half)) >> 24;
#else
    int16x8_t half =
        vmovl_s8(k / 2 ? vget_high_s8((int8x16_t)codes) : vget_low_s8((int8x16_t)codes));
    return (vi32)vmovl_s16(k % 2 ? vget_high_s16(half) : vget_low_s16(half));
#endif
}

/* Vector `k` of a run's values. Where there is an offset the product is exact, so every instruction
 * set gives the same bits. */
INLINE vf32 widen_run(quantized_run run, int k) {
    vf32 codes = __builtin_convertvector(widen_codes(run.codes, k), vf32);
    return fma_f32(codes, splat_f32(run.scale), splat_f32(run.offset));
}

#endif
