/* Unpacking the same slice of several rows of blocks (kernel/quantized.h), a row in each lane. So a
 * product needs no sums across lanes, and one vector holds the scales of all those rows. */
#ifndef TN_BACKEND_CPU_SIMD_QUANTIZED_LANES_H
#define TN_BACKEND_CPU_SIMD_QUANTIZED_LANES_H

#include "backend/cpu/simd/zip.h"
#include "kernel/quantized.h"

enum { SLICE_WORDS = 8 };

/* What the second factor of a slice is. */
typedef enum {
    ONE_SCALE, /* nothing: a value is scale * (code - zero) */
    OFFSET,    /* it is added to that */
    TWO_SCALES /* the scale of the last 16 values */
} scaling;

typedef struct {
    int bits, zero; /* a code is unsigned, but for 8 bits, when it is signed and `zero` is 0 */
    scaling scaling;
    int slices; /* in a block */
} format_traits;

INLINE format_traits traits_of(tn_quant format) {
    static const format_traits traits[TN_QUANT_LIMIT] = {
        [TN_Q4_0] = {4, 8, ONE_SCALE, 1},  [TN_Q4_1] = {4, 0, OFFSET, 1},
        [TN_Q5_0] = {5, 16, ONE_SCALE, 1}, [TN_Q5_1] = {5, 0, OFFSET, 1},
        [TN_Q8_0] = {8, 0, ONE_SCALE, 1},  [TN_Q4_K] = {4, 0, OFFSET, 8},
        [TN_Q5_K] = {5, 0, OFFSET, 8},     [TN_Q6_K] = {6, 32, TWO_SCALES, 8}};
    return traits[format];
}

typedef struct {
    vu32 codes[SLICE_WORDS]; /* four in each lane */
    vf32 factors[2];
} lane_slice;

/* A block in each of LANES(u32) rows. */
typedef struct {
    const u8 *first;
    int64_t step;
} lane_blocks;

/* A group from each of the rows at `from`, `step` apart. */
INLINE vbytes load_groups(const u8 *from, int64_t step) {
#if VECTOR_BYTES == 64
    __m512i v = _mm512_castsi128_si512(_mm_loadu_si128((const void *)from));
    v = _mm512_inserti32x4(v, _mm_loadu_si128((const void *)(from + step)), 1);
    v = _mm512_inserti32x4(v, _mm_loadu_si128((const void *)(from + 2 * step)), 2);
    return (vbytes)_mm512_inserti32x4(v, _mm_loadu_si128((const void *)(from + 3 * step)), 3);
#elif VECTOR_BYTES == 32
    return (vbytes)_mm256_loadu2_m128i((const void *)(from + step), (const void *)from);
#else
    (void)step;
    return (vbytes)load_u8(from);
#endif
}

/* The four words that start at `offset` in each block. */
INLINE void load_words(vu32 words[4], lane_blocks blocks, size_t offset) {
    vbytes v[4];
    UNROLLED for (int i = 0; i < 4; i++) {
        v[i] = load_groups(blocks.first + offset + i * blocks.step, 4 * blocks.step);
    }
    transpose_items(v, 4, 1, 4);
    UNROLLED for (int i = 0; i < 4; i++) {
        words[i] = (vu32)v[i];
    }
}

/* The f16 in the low half of each lane. */
INLINE vf32 low_halves(vu32 words) {
#if VECTOR_BYTES == 64
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)words));
#elif VECTOR_BYTES == 32
    __m256i low = (__m256i)(words & 0xffff);
    return _mm256_cvtph_ps(
        _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
#elif defined(__aarch64__)
    return vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32(words)));
#else
    vi32 bits = (vi32)(words & 0x7fff);
    vi32 normal = (bits << 13) + (112 << 23) + ((bits >= 0x7c00) & 112 << 23);
    vf32 subnormal = __builtin_convertvector(bits, vf32) * 0x1p-24F;
    return (vf32)((vu32)select_i32(bits < 0x400, (vi32)subnormal, normal) | words >> 15 << 31);
#endif
}

INLINE vf32 as_floats(vu32 small) {
    return __builtin_convertvector((vi32)small, vf32);
}

/* From each byte, the `bits` bits that start at bit `first`. */
INLINE vu32 byte_fields(vu32 words, int first, int bits) {
    return words >> first & ((1U << bits) - 1) * 0x01010101U;
}

/* Sets the codes to such fields of the 32 bytes at `offset`; or, above bit `kept`, adds them. */
INLINE void load_fields(lane_slice *s, lane_blocks blocks, size_t offset, int first, int bits,
                        int kept) {
    vu32 words[SLICE_WORDS];
    load_words(words, blocks, offset);
    load_words(words + 4, blocks, offset + 16);
    UNROLLED for (int i = 0; i < SLICE_WORDS; i++) {
        vu32 fields = byte_fields(words[i], first, bits) << kept;
        s->codes[i] = kept ? s->codes[i] | fields : fields;
    }
}

/* A block of 32 with four or five bits: one or two f16, perhaps the fifth bits, and the rest. */
INLINE void unpack_small(lane_slice *s, lane_blocks blocks, size_t low, bool offset, bool fifth) {
    vu32 head[4], words[4];
    load_words(head, blocks, 0);
    load_words(words, blocks, low);
    s->factors[0] = low_halves(head[0]);
    s->factors[1] = low_halves(head[0] >> 16);
    vu32 high = offset ? head[1] : head[0] >> 16 | head[1] << 16;
    UNROLLED for (int i = 0; i < SLICE_WORDS; i++) {
        s->codes[i] = byte_fields(words[i % 4], i / 4 * 4, 4);
        if (fifth) /* the product moves bit j of a nibble to bit 4 of byte j */
            s->codes[i] |= (high >> 4 * i & 15) * 0x02040810U & 0x10101010U;
    }
}

/* The factors of group `g` of a Q4_K or Q5_K block, as in tn_unpack_group. */
INLINE void unpack_group(lane_slice *s, lane_blocks blocks, int g) {
    vu32 head[4];
    load_words(head, blocks, 0);
    vu32 factor = head[1] >> g % 4 * 8, minimum = head[2] >> g % 4 * 8, last = head[3] >> g % 4 * 8;
    factor = g < 4 ? factor & 63 : (last & 15) | (factor >> 2 & 48);
    minimum = g < 4 ? minimum & 63 : (last >> 4 & 15) | (minimum >> 2 & 48);
    s->factors[0] = low_halves(head[0]) * as_floats(factor);
    s->factors[1] = -(low_halves(head[0] >> 16) * as_floats(minimum));
}

INLINE void unpack_q6_k(lane_slice *s, lane_blocks blocks, int g) {
    load_fields(s, blocks, offsetof(tn_block_q6_k, low) + g / 4 * 64 + g % 2 * 32, g % 4 / 2 * 4, 4,
                0);
    load_fields(s, blocks, offsetof(tn_block_q6_k, high) + g / 4 * 32, g % 4 * 2, 2, 4);
    vu32 factors[4], tail[4];
    load_words(factors, blocks, offsetof(tn_block_q6_k, factors));
    load_words(tail, blocks, sizeof(tn_block_q6_k) - sizeof tail / LANES(u32));
    UNROLLED for (int i = 0; i < 2; i++) {
        vi32 factor = (vi32)(factors[g / 2] << (24 - g % 2 * 16 - i * 8)) >> 24;
        s->factors[i] = low_halves(tail[3] >> 16) * as_floats((vu32)factor);
    }
}

/* Slice `g` of each block. */
INLINE void unpack_slice(lane_slice *s, tn_quant format, lane_blocks blocks, int g) {
    switch (format) {
    case TN_Q4_0:
        unpack_small(s, blocks, offsetof(tn_block_q4_0, low), false, false);
        break;
    case TN_Q4_1:
        unpack_small(s, blocks, offsetof(tn_block_q4_1, low), true, false);
        break;
    case TN_Q5_0:
        unpack_small(s, blocks, offsetof(tn_block_q5_0, low), false, true);
        break;
    case TN_Q5_1:
        unpack_small(s, blocks, offsetof(tn_block_q5_1, low), true, true);
        break;
    case TN_Q4_K:
        unpack_group(s, blocks, g);
        load_fields(s, blocks, offsetof(tn_block_q4_k, low) + g / 2 * 32, g % 2 * 4, 4, 0);
        break;
    case TN_Q5_K:
        unpack_group(s, blocks, g);
        load_fields(s, blocks, offsetof(tn_block_q5_k, low) + g / 2 * 32, g % 2 * 4, 4, 0);
        load_fields(s, blocks, offsetof(tn_block_q5_k, high), g, 1, 4);
        break;
    case TN_Q6_K:
        unpack_q6_k(s, blocks, g);
        break;
    default:
        load_words(s->codes, blocks, 0);
        s->factors[0] = s->factors[1] = low_halves(s->codes[0]);
        load_fields(s, blocks, offsetof(tn_block_q8_0, codes), 0, 8, 0);
    }
}

#endif
