/* The sort kernels, and the instructions that they need from each instruction set. */
#include "backend/cpu/sort.h"

#include "backend/cpu/simd/extremes.h"
#include "backend/cpu/simd/lanes.h"
#include "backend/cpu/simd/masks.h"

/* The longest sorting network leaves half of the registers free. */
#define NETWORK_VECTORS (VECTOR_REGISTERS / 2)

/* separate_T writes the lanes up to the pivot from `low` on, and the others before `high`, and
 * returns how many those are. The lower lanes keep their order. It may change a whole vector at
 * each place. */
#if VECTOR_BYTES == 64
#define SEPARATE(bits)                                                                          \
    INLINE int separate_i##bits(i##bits *low, i##bits *high, vi##bits v, vi##bits pivot) {      \
        __m512i keys = (__m512i)v, reverse = (__m512i)(LANES(i##bits) - 1 - numbers_i##bits()); \
        unsigned above = _mm512_cmpgt_epi##bits##_mask(keys, (__m512i)pivot);                   \
        __m512i top = _mm512_mask_compress_epi##bits(keys, above, keys);                        \
        top = _mm512_permutexvar_epi##bits(reverse, top);                                       \
        v = (vi##bits)_mm512_mask_compress_epi##bits(top, ~above, keys);                        \
        store_i##bits(low, v);                                                                  \
        store_i##bits(high - LANES(i##bits), v);                                                \
        return __builtin_popcount(above);                                                       \
    }
SEPARATE(32)
SEPARATE(64)
#elif VECTOR_BYTES == 32
/* For each mask of eight lanes, in four bits each: the lanes that are clear, then those set. */
#define BELOW(mask, lane) __builtin_popcount((mask) & ((1 << (lane)) - 1))
#define PLACE(m, lane) ((m) >> (lane)&1 ? 8 - BELOW(m, 8) + BELOW(m, lane) : BELOW(~(m), lane))
#define PUT(m, lane) ((u32)(lane) << 4 * PLACE(m, lane))
#define ORDER(m) (PUT(m, 1) | PUT(m, 2) | PUT(m, 3) | PUT(m, 4) | PUT(m, 5) | PUT(m, 6) | PUT(m, 7))
#define ORDERS_4(m) ORDER(m), ORDER((m) + 1), ORDER((m) + 2), ORDER((m) + 3)
#define ORDERS_16(m) ORDERS_4(m), ORDERS_4((m) + 4), ORDERS_4((m) + 8), ORDERS_4((m) + 12)
#define ORDERS_64(m) ORDERS_16(m), ORDERS_16((m) + 16), ORDERS_16((m) + 32), ORDERS_16((m) + 48)
static const u32 lane_orders[256] = {ORDERS_64(0), ORDERS_64(64), ORDERS_64(128), ORDERS_64(192)};

INLINE int separate_lanes(void *low, void *high, vi32 v, vi32 above) {
    int mask = _mm256_movemask_ps((__m256)above);
    vu32 from = splat_u32(lane_orders[mask]) >> (vu32)(numbers_i32() * 4);
    v = (vi32)_mm256_permutevar8x32_epi32((__m256i)v, (__m256i)from);
    store_i32(low, v);
    store_i32((i32 *)high - LANES(i32), v);
    return __builtin_popcount((unsigned)mask);
}

INLINE int separate_i32(i32 *low, i32 *high, vi32 v, vi32 pivot) {
    return separate_lanes(low, high, v, v > pivot);
}

INLINE int separate_i64(i64 *low, i64 *high, vi64 v, vi64 pivot) {
    return separate_lanes(low, high, (vi32)v, (vi32)(v > pivot)) / 2;
}
#else
#define SEPARATE(bits)                                                                     \
    INLINE int separate_i##bits(i##bits *low, i##bits *high, vi##bits v, vi##bits pivot) { \
        int64_t above = 0;                                                                 \
        UNROLLED for (int i = 0; i < LANES(i##bits); i++) {                                \
            low[i - above] = high[-1 - above] = v[i];                                      \
            above += v[i] > pivot[0];                                                      \
        }                                                                                  \
        return (int)above;                                                                 \
    }
SEPARATE(32)
SEPARATE(64)
#endif

#define T i32
#define U u32
#define FLOAT f32
#define LOWEST INT32_MIN
#define HIGHEST INT32_MAX
#include "backend/cpu/simd/sort_type.h"

#define T i64
#define U u64
#define FLOAT f64
#define LOWEST INT64_MIN
#define HIGHEST INT64_MAX
#include "backend/cpu/simd/sort_type.h"

/* Only the bits in which some keys differ matter. Those above them are shifted out. */
static bool pack(int64_t *packed, const int64_t *keys, const int64_t *indices, int64_t count,
                 int index_bits) {
    vi64 differences = {0};
    for (int64_t i = 0; i < count; i += LANES(i64)) {
        vi64 difference = load_some_i64(keys + i, count - i) ^ keys[0];
        differences |=
            count - i < LANES(i64) ? difference & (numbers_i64() < count - i) : difference;
    }
    u64 differing = 0, index_mask = (1ULL << index_bits) - 1;
    for (int lane = 0; lane < LANES(i64); lane++)
        differing |= (u64)differences[lane];
    int shift = __builtin_clzll(differing | 1);
    u64 sign = shift ? 1ULL << 63 : 0; /* a bit that becomes the sign has the opposite meaning */
    for (int64_t i = 0; i < count; i += LANES(i64)) {
        vu64 key = ((vu64)load_some_i64(keys + i, count - i) << shift) ^ sign;
        vi64 index = indices ? load_some_i64(indices + i, count - i) : numbers_i64() + i;
        store_some_i64(packed + i, (vi64)((key & ~index_mask) | ((vu64)index & index_mask)),
                       count - i);
    }
    return (differing << shift & index_mask) == 0;
}

#define KEY_KERNELS(T) \
    { split_##T, sort_##T, encode_##T, decode_##T, collect_##T, sort_columns_##T, LANES(T) }

const tn_sort_kernels TN_SIMD(tn_sort_kernels) = {KEY_KERNELS(i32), KEY_KERNELS(i64), pack};
