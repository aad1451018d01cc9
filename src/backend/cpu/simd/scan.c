/* Scans of dense runs. All but the f32 sum go strictly in order: a sum of positive values then
 * never falls, and a product that has met a zero never overflows. */
#include "backend/cpu/scan.h"

#include "backend/cpu/simd/lanes.h"

typedef double _Complex c128;

#define SCAN(name, T, next)                                                                       \
    static void name##_##T(int64_t count, void *results, const void *values, const void *factors, \
                           void *carry, bool resume) {                                            \
        T *y = results;                                                                           \
        const T *x = values, *z = factors;                                                        \
        (void)z;                                                                                  \
        T last = resume ? *(T *)carry : (y[0] = x[0]);                                            \
        for (int64_t i = !resume; i < count; i++)                                                 \
            y[i] = last = next;                                                                   \
        *(T *)carry = last;                                                                       \
    }
#define SCANS(T)              \
    SCAN(sum, T, last + x[i]) \
    SCAN(prod, T, last *x[i]) \
    SCAN(affine, T, x[i] + z[i] * last)
SCANS(u64)
SCANS(f64)
SCANS(c128)

/* As many f32 values as a vector has f64 lanes. */
typedef float half_vf32 __attribute__((vector_size(VECTOR_BYTES / 2)));

INLINE void store_narrow(f32 *to, vf64 v) {
    half_vf32 narrow = __builtin_convertvector(v, half_vf32);
    memcpy(to, &narrow, sizeof narrow);
}

INLINE vf64 load_wide(const f32 *from) {
    half_vf32 v;
    memcpy(&v, from, sizeof v);
#if VECTOR_BYTES > 16
    return X86(cvtps_pd)(v);
#else
    return __builtin_convertvector(v, vf64);
#endif
}

/* The running sums of the lanes. Adding -0 changes nothing, not even a zero. */
INLINE vf64 sum_lanes(vf64 v) {
    UNROLLED for (int step = 0; step < __builtin_ctz(LANES(f64)); step++) {
        vi64 from = numbers_i64() + (LANES(f64) - (1 << step));
        v += (vf64)shuffle_i64((vi64)splat_f64(-0.0), (vi64)v, from);
    }
    return v;
}

/* Sums in f64, where the order of the additions is almost always lost in the final rounding. */
static void sum_f32(int64_t count, void *results, const void *values, const void *factors,
                    void *carry, bool resume) {
    (void)factors;
    f32 *y = results;
    const f32 *x = values;
    vf64 before = splat_f64(resume ? *(f64 *)carry : -0.0);
    int64_t i = 0;
    for (; i + LANES(f64) <= count; i += LANES(f64)) {
        fetch_ahead(x + i);
        fetch_ahead(y + i);
        vf64 sums = sum_lanes(load_wide(x + i));
        store_narrow(y + i, before + sums);
        before += (vf64)shuffle_i64((vi64)sums, (vi64)sums, splat_i64(LANES(f64) - 1));
    }
    f64 last = before[0];
    for (; i < count; i++)
        y[i] = (f32)(last += x[i]);
    *(f64 *)carry = last;
}

static void advance_f32(int64_t count, f32 *y, const f32 *x, f64 *totals, int64_t y_step,
                        int64_t x_step) {
    int64_t i = 0;
    for (; i + LANES(f64) <= count; i += LANES(f64)) {
        __builtin_prefetch((const char *)(x + i) + x_step);
        __builtin_prefetch((char *)(y + i) + y_step);
        vf64 sums = load_f64(totals + i) + load_wide(x + i);
        store_f64(totals + i, sums);
        store_narrow(y + i, sums);
    }
    for (; i < count; i++)
        y[i] = (f32)(totals[i] += x[i]);
}

#define ENTRY(T) \
    { [TN_SCAN_SUM] = sum_##T, [TN_SCAN_PROD] = prod_##T, [TN_SCAN_AFFINE] = affine_##T }

const tn_scan_kernels TN_SIMD(tn_scan_kernels) = {{
                                                      [TN_U64] = ENTRY(u64),
                                                      [TN_F64] = ENTRY(f64),
                                                      [TN_C128] = ENTRY(c128),
                                                      [TN_F32] = {[TN_SCAN_SUM] = sum_f32},
                                                  },
                                                  advance_f32};
