/* Moves several short runs at a time, or several spaced elements, with one shuffle by a pattern
 * that is worked out at run time. SSE2 has no such shuffle. */
#ifndef TN_BACKEND_CPU_SIMD_PICK_H
#define TN_BACKEND_CPU_SIMD_PICK_H

#include "backend/cpu/move.h"
#include "backend/cpu/simd/vector.h"

#include <stdlib.h>

/* A step picks PICK_BYTES of the target from twice as many of the source. With masks it touches
 * only its own runs; without, it reads past them, and spills into the runs that come next. */
#if VECTOR_BYTES == 64
enum { PICK_BYTES = 64, MASKED = true };
#elif defined(__AVX2__) || defined(__aarch64__)
enum { PICK_BYTES = 16, MASKED = false };
#else
enum { PICK_BYTES = 0, MASKED = false };
#endif

enum {
    UNPICKED = 0xff,
    LEAST_RUNS = 3,  /* in a step, for it to beat moving them one by one */
    LEAST_STEPS = 10 /* to repay making the pattern */
};

typedef struct {
    int64_t runs;   /* that a step moves */
    int64_t needed; /* the runs that must be left, for a step to stay inside the block */
    int64_t start;  /* of what a step reads, from its first element */
    int64_t reach;  /* the bytes that it reads */
    u8 sources[VECTOR_BYTES + 8]; /* for each byte of the target */
} pattern;

/* `unit` is 1, 2 or 4, and divides the element's size. */
INLINE void pick(char *to, const char *from, vu8 sources, int64_t reach, int unit) {
#if VECTOR_BYTES == 64
    __m512i low = (__m512i)load_bytes(from, reach), picked;
    __m512i high = (__m512i)load_bytes(from + 64, reach > 64 ? reach - 64 : 0);
    vu16 pairs = (vu16)sources;
    if (unit == 4) {
        picked = _mm512_permutex2var_epi32(low, (__m512i)((vu32)sources >> 2), high);
    } else if (unit == 2) {
        picked = _mm512_permutex2var_epi16(low, (__m512i)(pairs >> 1), high);
    } else { /* the pair that holds each byte, shifted */
        vu16 even = (vu16)_mm512_permutex2var_epi16(low, (__m512i)(pairs >> 1), high);
        vu16 odd = (vu16)_mm512_permutex2var_epi16(low, (__m512i)(pairs >> 9), high);
        picked = (__m512i)((even >> (pairs << 3 & 8) & 0xff) | odd >> (pairs >> 5 & 8) << 8);
    }
    _mm512_mask_storeu_epi8(to, ~_mm512_movepi8_mask((__m512i)sources), picked);
#elif defined(__AVX2__)
    (void)reach, (void)unit;
    /* A source of 128 or more gives 0. */
    __m128i in_low = _mm256_castsi256_si128((__m256i)(sources + 0x70));
    __m128i in_high = _mm256_castsi256_si128((__m256i)(sources - 16));
    _mm_storeu_si128((void *)to,
                     _mm_shuffle_epi8(_mm_loadu_si128((const void *)from), in_low) |
                         _mm_shuffle_epi8(_mm_loadu_si128((const void *)(from + 16)), in_high));
#elif defined(__aarch64__)
    (void)reach, (void)unit;
    store_u8(to, vqtbl2q_u8((uint8x16x2_t){{load_u8(from), load_u8(from + 16)}}, sources));
#else
    (void)to, (void)from, (void)sources, (void)reach, (void)unit;
#endif
}

/* Sets all of a pattern but its sources. Returns whether picking is possible, and pays. */
INLINE bool measure_pattern(pattern *p, int64_t repeats, tn_span runs, tn_span run, int size) {
    int64_t step = llabs(runs.from), written = (run.size - 1) * run.to + size;
    int64_t read = (run.size - 1) * llabs(run.from) + size;
    bool dense = runs.to == run.size * size && written == runs.to;
    if (!step || runs.to < written || !(dense || MASKED) ||
        (LEAST_RUNS - 1) * runs.to + written > PICK_BYTES ||
        (LEAST_RUNS - 1) * step + read > 2 * PICK_BYTES)
        return false;
    p->runs = 1 + tn_least((PICK_BYTES - written) / runs.to, (2 * PICK_BYTES - read) / step);
    p->reach = MASKED ? (p->runs - 1) * step + read : 2 * PICK_BYTES;
    p->needed = p->runs;
    while (!MASKED &&
           ((p->needed - 1) * step + read < p->reach || p->needed * written < PICK_BYTES))
        p->needed++;
    p->start = (run.from < 0 ? size - read : 0) + (runs.from < 0 ? read - p->reach : 0);
    return runs.size >= p->needed && repeats * runs.size >= LEAST_STEPS * p->runs;
}

INLINE void pick_steps(char *to, const char *from, tn_span outer, tn_span runs, const pattern *p,
                       int unit) {
    vu8 sources = load_u8(p->sources);
    int64_t last = runs.size - p->needed, count = p->runs, reach = p->reach;
    from += p->start;
    for (int64_t i = 0; i < outer.size; i++) {
        char *target = to + i * outer.to;
        const char *source = from + i * outer.from;
        for (int64_t r = 0; r < last; r += count)
            pick(target + r * runs.to, source + r * runs.from, sources, reach, unit);
        pick(target + last * runs.to, source + last * runs.from, sources, reach, unit);
    }
}

static __attribute__((noinline, unused)) void pick_by_pattern(char *to, const char *from,
                                                              tn_span outer, tn_span runs,
                                                              tn_span run, pattern *p, int size) {
    memset(p->sources, UNPICKED, sizeof p->sources);
    uint64_t beyond = size < 8 ? ~0ULL << 8 * size : 0;
    for (int64_t r = 0; r < p->runs; r++)
        for (int64_t i = 0; i < run.size; i++) {
            uint64_t first = (uint64_t)(r * runs.from + i * run.from - p->start);
            uint64_t bytes = (first * 0x0101010101010101 + 0x0706050403020100) | beyond;
            memcpy(p->sources + r * runs.to + i * run.to, &bytes, sizeof bytes);
        }
    if (!MASKED || size >= 4)
        pick_steps(to, from, outer, runs, p, 4);
    else if (size == 2)
        pick_steps(to, from, outer, runs, p, 2);
    else
        pick_steps(to, from, outer, runs, p, 1);
}

/* Moves the first runs of each `outer` place, and returns how many: the caller must move the others
 * afterwards. `run.to` must be positive. */
INLINE int64_t pick_runs(char *to, const char *from, tn_span outer, tn_span runs, tn_span run,
                         int size) {
    pattern p;
    if (size > 8 || !measure_pattern(&p, outer.size, runs, run, size))
        return 0;
    pick_by_pattern(to, from, outer, runs, run, &p, size);
    return runs.size - p.needed + p.runs;
}

#endif
