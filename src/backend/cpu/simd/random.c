/* Philox4x32-10 on vectors of counters, and the elements that its words become. */
#include "backend/cpu/random.h"

#include "backend/cpu/simd/vector.h"

/* The constants of Salmon, Moraes, Dror and Shaw, "Parallel Random Numbers: As Easy as 1, 2, 3". */
#define MULTIPLIER_0 0xd2511f53U
#define MULTIPLIER_1 0xcd9e8d57U
#define KEY_STEP_0 0x9e3779b9U
#define KEY_STEP_1 0xbb67ae85U

/* CHAINS independent vectors of blocks hide the multiplier's latency. */
enum { ROUNDS = 10, BLOCK_BYTES = 16, CHAINS = VECTOR_REGISTERS / 8, GROUP = CHAINS * LANES(u64) };

/* The full products of the low halves of the lanes. */
INLINE vu64 multiply_low(vu64 a, u32 b) {
#if VECTOR_BYTES == 64
    return (vu64)_mm512_mul_epu32((__m512i)a, (__m512i)splat_u64(b));
#elif VECTOR_BYTES == 32
    return (vu64)_mm256_mul_epu32((__m256i)a, (__m256i)splat_u64(b));
#elif defined(__x86_64__)
    return (vu64)_mm_mul_epu32((__m128i)a, (__m128i)splat_u64(b));
#else
    return vmull_n_u32(vmovn_u64(a), b);
#endif
}

/* Stores the even lanes of `a` and `b` in turn, and after them the odd lanes. */
INLINE void store_zipped(char *to, vu64 a, vu64 b) {
#ifdef __x86_64__
    store_f64(to, X86(unpacklo_pd)((vf64)a, (vf64)b));
    store_f64(to + VECTOR_BYTES, X86(unpackhi_pd)((vf64)a, (vf64)b));
#else
    store_u64(to, vzip1q_u64(a, b));
    store_u64(to + VECTOR_BYTES, vzip2q_u64(a, b));
#endif
}

/* The block that each lane works on, such that store_zipped puts them in order. */
INLINE vu64 lane_blocks(void) {
    vu64 blocks = {0};
    for (int lane = 0; lane < LANES(u64); lane++)
        blocks[lane] = lane / 2 + lane % 2 * LANES(u64) / 2;
    return blocks;
}

/* A block a lane. Each word is the low half of its lane, and the high half is ignored. */
typedef struct {
    vu64 a, b, c, d;
} counters;

INLINE counters mixed(counters x, u32 key0, u32 key1) {
    vu64 first = multiply_low(x.a, MULTIPLIER_0), second = multiply_low(x.c, MULTIPLIER_1);
    return (counters){(second >> 32) ^ x.b ^ (vu64)splat_u32(key0), second,
                      (first >> 32) ^ x.d ^ (vu64)splat_u32(key1), first};
}

/* Writes `count` blocks from `first`, and as many more as complete a group. */
static void philox(u64 key, u64 number, u64 first, int64_t count, void *blocks) {
    const vu64 lanes = lane_blocks();
    int64_t done = 0;
    do {
        counters x[CHAINS];
#pragma GCC unroll 4
        for (int i = 0; i < CHAINS; i++) {
            vu64 block = lanes + (first + (u64)(done + (int64_t)i * LANES(u64)));
            x[i] = (counters){block, block >> 32, splat_u64(number), splat_u64(number >> 32)};
        }
#pragma GCC unroll 10
        for (u32 round = 0; round < ROUNDS; round++)
#pragma GCC unroll 4
            for (int i = 0; i < CHAINS; i++)
                x[i] = mixed(x[i], (u32)key + round * KEY_STEP_0,
                             (u32)(key >> 32) + round * KEY_STEP_1);
#pragma GCC unroll 4
        for (int i = 0; i < CHAINS; i++)
            store_zipped((char *)blocks + (done + (int64_t)i * LANES(u64)) * BLOCK_BYTES,
                         (x[i].a & UINT32_MAX) | x[i].b << 32,
                         (x[i].c & UINT32_MAX) | x[i].d << 32);
        done += GROUP;
    } while (done < count);
}

/* A tile of words, which become elements where they are. */
typedef union {
    u32 narrow[TN_RANDOM_TILE];
    u64 wide[TN_RANDOM_TILE];
} __attribute__((aligned(VECTOR_BYTES))) tile;

static void to_f32(tile *words, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES(f32)) {
        vi32 top = (vi32)(load_u32(words->narrow + i) >> 8);
        store_f32(words->narrow + i, __builtin_convertvector(top, vf32) * 0x1p-24F);
    }
}

/* The top 52 bits as the fraction of a double from 1 to 2, and then the 53rd. */
static void to_f64(tile *words, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES(f64)) {
        vu64 word = load_u64(words->wide + i);
        vf64 coarse = (vf64)(word >> 12 | (vu64)splat_f64(1)) - 1;
        vf64 last = (vf64)(-(word >> 11 & 1) & (vu64)splat_f64(0x1p-53));
        store_f64(words->wide + i, coarse + last);
    }
}

typedef u8 flags __attribute__((vector_size(LANES(u32))));

static void to_bool(tile *words, int64_t count, u32 bound) {
    for (int64_t i = 0; i < count; i += LANES(u32)) {
        flags truths = __builtin_convertvector((load_u32(words->narrow + i) >= bound) & 1, flags);
        memcpy((char *)words + i, &truths, sizeof truths);
    }
}

static u64 retried_word(const tn_draw *draw, int64_t element, u64 attempt) {
    u64 words[2 * GROUP];
    philox(draw->key + attempt * TN_RETRY_STEP, draw->number, (u64)element / 2, 1, words);
    return words[element % 2];
}

static void to_i64(tile *words, int64_t count, const tn_draw *draw, int64_t first) {
    u64 bound = draw->params.bound, low = (u64)draw->params.low, excess = -bound % bound;
    for (int64_t i = 0; i < count; i++) {
        __uint128_t product = (__uint128_t)words->wide[i] * bound;
        for (u64 attempt = 1; (u64)product < excess; attempt++)
            product = (__uint128_t)retried_word(draw, first + i, attempt) * bound;
        words->wide[i] = low + (u64)(product >> 64);
    }
}

static void fill(const tn_draw *draw, int64_t first, int64_t count, void *elements) {
    int64_t item = tn_itemsize(draw->dtype), per_block = item == 8 ? 2 : 4;
    tile words;
    philox(draw->key, draw->number, (u64)(first / per_block), (count - 1) / per_block + 1, &words);
    if (draw->dtype == TN_F32)
        to_f32(&words, count);
    else if (draw->dtype == TN_F64)
        to_f64(&words, count);
    else if (draw->dtype == TN_BOOL)
        to_bool(&words, count, (u32)draw->params.bound);
    else if (draw->dtype == TN_I64)
        to_i64(&words, count, draw, first);
    memcpy(elements, &words, (size_t)(count * item));
}

const tn_random_kernels TN_SIMD(tn_random_kernels) = {fill};
