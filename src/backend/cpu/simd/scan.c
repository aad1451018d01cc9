/* Scans of blocks of lines. All but the sum of f32 rows go strictly in order: a sum of positive
 * values then never falls, and a product that has met a zero never overflows. */
#include "backend/cpu/scan.h"

#include "backend/cpu/simd/lanes.h"

/* How many lines advance in scalar registers, and how many elements in a vector register. */
#define TOGETHER 4
#define BAND 4

/* Complex values in memory, where they are aligned only as their parts are, and in a register. */
typedef struct {
    f32 parts[2];
} c64;
typedef struct {
    f64 parts[2];
} c128;
typedef double pair __attribute__((vector_size(2 * sizeof(double))));

/* As many f32 values as a vector has f64 lanes. */
typedef float half_vf32 __attribute__((vector_size(VECTOR_BYTES / 2)));

INLINE void store_narrow_f32(f32 *to, vf64 v, int64_t count) {
    half_vf32 narrow = __builtin_convertvector(v, half_vf32);
    if (count == LANES(f64)) {
        memcpy(to, &narrow, sizeof narrow);
        return;
    }
    vf32 padded = {0};
    memcpy(&padded, &narrow, sizeof narrow);
    store_part_f32(to, padded, count);
}

INLINE vf64 load_wide_f32(const f32 *from, int64_t count) {
    half_vf32 v;
    if (count == LANES(f64)) {
        memcpy(&v, from, sizeof v);
    } else {
        vf32 padded = load_part_f32(from, count);
        memcpy(&v, &padded, sizeof v);
    }
#if VECTOR_BYTES > 16
    return X86(cvtps_pd)(v);
#else
    return __builtin_convertvector(v, vf64);
#endif
}

#define load_wide_f64 load_some_f64
#define load_wide_u64 load_some_u64
#define store_narrow_f64 store_some_f64
#define store_narrow_u64 store_some_u64

#define PAIR_CASTS(T, part)                                            \
    typedef part T##_vector __attribute__((vector_size(sizeof(T))));   \
    INLINE pair widen_##T(T value) {                                   \
        T##_vector parts;                                              \
        memcpy(&parts, &value, sizeof parts);                          \
        return __builtin_convertvector(parts, pair);                   \
    }                                                                  \
    INLINE T narrow_##T(pair value) {                                  \
        T##_vector parts = __builtin_convertvector(value, T##_vector); \
        T result;                                                      \
        memcpy(&result, &parts, sizeof result);                        \
        return result;                                                 \
    }
PAIR_CASTS(c64, f32)
PAIR_CASTS(c128, f64)

/* The product waits least for `b`. */
INLINE pair complex_times(pair a, pair b) {
    return (pair){a[0], a[0]} * b + (pair){a[1], a[1]} * (pair){-1, 1} * (pair){b[1], b[0]};
}

#define KERNEL(layout, T, KIND)                                     \
    static void layout##_##T##_##KIND(const tn_scan_block *block) { \
        scan_##layout##_##T(TN_SCAN_##KIND, *block);                \
    }
#define KERNELS(layout, T) KERNEL(layout, T, SUM) KERNEL(layout, T, PROD) KERNEL(layout, T, AFFINE)

#define TIMES(a, b) ((a) * (b))
#define WIDEN(value) ((WIDE)(value))
#define NARROW(value) ((T)(value))
#define T u64
#define WIDE u64
#include "backend/cpu/simd/scan_type.h"

#define T f32
#define WIDE f64
#include "backend/cpu/simd/scan_type.h"

#define T f64
#define WIDE f64
#include "backend/cpu/simd/scan_type.h"

#undef TIMES
#undef WIDEN
#undef NARROW
#define TIMES complex_times
#define WIDEN(value) TN_PASTE(widen, T)(value)
#define NARROW(value) TN_PASTE(narrow, T)(value)
#define COMPLEX
#define T c64
#define WIDE pair
#include "backend/cpu/simd/scan_type.h"

#define T c128
#define WIDE pair
#include "backend/cpu/simd/scan_type.h"

/* The running sums of the lanes. Adding -0 changes nothing, not even a zero. */
INLINE vf64 sum_lanes(vf64 v) {
    UNROLLED for (int step = 0; step < __builtin_ctz(LANES(f64)); step++) {
        vi64 from = numbers_i64() + (LANES(f64) - (1 << step));
        v += (vf64)shuffle_i64((vi64)splat_f64(-0.0), (vi64)v, from);
    }
    return v;
}

/* Sums in f64, where the order of the additions is almost always lost in the final rounding. */
INLINE f64 sum_row(f32 *y, const f32 *x, int64_t count, f64 last) {
    vf64 before = splat_f64(last);
    int64_t i = 0;
    for (; i + LANES(f64) <= count; i += LANES(f64)) {
        fetch_ahead(x + i);
        fetch_ahead(y + i);
        vf64 sums = sum_lanes(load_wide_f32(x + i, LANES(f64)));
        store_narrow_f32(y + i, before + sums, LANES(f64));
        before += (vf64)shuffle_i64((vi64)sums, (vi64)sums, splat_i64(LANES(f64) - 1));
    }
    for (last = before[0]; i < count; i++)
        y[i] = (f32)(last += x[i]);
    return last;
}

static void sum_rows_f32(const tn_scan_block *b) {
    f64 *carry = b->carry;
    for (int64_t line = 0; line < b->lines; line++)
        carry[line] = sum_row((f32 *)b->y.data + line * b->y.across,
                              (const f32 *)b->x.data + line * b->x.across, b->length,
                              b->resume ? carry[line] : -0.0);
}

/* A complex sum is the sums of its two parts. */
#define COMPLEX_SUM(T, part)                                    \
    static void columns_##T##_SUM(const tn_scan_block *block) { \
        tn_scan_block parts = *block;                           \
        parts.lines *= 2;                                       \
        parts.x.along *= 2;                                     \
        parts.y.along *= 2;                                     \
        columns_##part##_SUM(&parts);                           \
    }
COMPLEX_SUM(c64, f32)
COMPLEX_SUM(c128, f64)

/* clang-format off */
#define REAL_ROW(T, sum_rows)                                                     \
    {{any_##T##_SUM, columns_##T##_SUM, sum_rows},                                \
     {any_##T##_PROD, columns_##T##_PROD, NULL}, {any_##T##_AFFINE, columns_##T##_AFFINE, NULL}}
#define COMPLEX_ROW(T)                                                            \
    {{any_##T##_SUM, columns_##T##_SUM, NULL},                                    \
     {any_##T##_PROD, NULL, NULL}, {any_##T##_AFFINE, NULL, NULL}}

const tn_scan_kernels TN_SIMD(tn_scan_kernels) = {{
    [TN_U64] = REAL_ROW(u64, NULL), [TN_F32] = REAL_ROW(f32, sum_rows_f32),
    [TN_F64] = REAL_ROW(f64, NULL), [TN_C64] = COMPLEX_ROW(c64), [TN_C128] = COMPLEX_ROW(c128),
}};
/* clang-format on */
