/* The FFT's kernels for one element type: see element.h and ../fft.h. A sweep decimates in time, in
 * place, and depth first so that most passes stay in the nearest cache. */
#ifndef TN_BACKEND_CPU_SIMD_FFT_TEMPLATE_H
#define TN_BACKEND_CPU_SIMD_FFT_TEMPLATE_H

#include "backend/cpu/fft.h"
#include "backend/cpu/simd/element.h"
#include "backend/cpu/simd/zip.h"

enum { NEAR_BYTES = 16384, HALF = W / 2, LARGEST_UNROLLED = 13 };

/* W complex values. */
typedef struct {
    V re, im;
} values;

INLINE values plus(values a, values b) {
    return (values){a.re + b.re, a.im + b.im};
}

INLINE values minus(values a, values b) {
    return (values){a.re - b.re, a.im - b.im};
}

INLINE values times(values a, values b) {
    return (values){multiply_add(a.re, b.re, -(a.im * b.im)),
                    multiply_add(a.re, b.im, a.im * b.re)};
}

INLINE values times_minus_i(values a) {
    return (values){a.im, -a.re};
}

/* sum + a factor */
INLINE values add_scaled(values sum, values a, V factor) {
    return (values){multiply_add(a.re, factor, sum.re), multiply_add(a.im, factor, sum.im)};
}

/* Factors for the two parts, which scale and may conjugate. */
INLINE values factors(double scale, bool conj) {
    return (values){splat((T)scale), splat((T)(conj ? -scale : scale))};
}

INLINE values scaled(values a, values by) {
    return (values){a.re * by.re, a.im * by.im};
}

INLINE values load_values(const T *from, int64_t count) {
    values a;
    load_pairs(&a.re, &a.im, from, count);
    return a;
}

INLINE void store_values(T *to, values a, int64_t count) {
    store_pairs(to, a.re, a.im, count);
}

/* The butterflies: transforms of a few values, in place. */

INLINE void transform_2(values *a, values *b) {
    values sum = plus(*a, *b);
    *b = minus(*a, *b);
    *a = sum;
}

INLINE void transform_4(values *v) {
    transform_2(&v[0], &v[2]);
    transform_2(&v[1], &v[3]);
    values a = v[0], b = v[1], c = v[2], d = times_minus_i(v[3]);
    v[0] = plus(a, b), v[1] = plus(c, d), v[2] = minus(a, b), v[3] = minus(c, d);
}

INLINE void transform_8(values *v) {
    values even[] = {v[0], v[2], v[4], v[6]}, odd[] = {v[1], v[3], v[5], v[7]};
    transform_4(even);
    transform_4(odd);
    odd[1] = plus(odd[1], times_minus_i(odd[1]));
    odd[2] = times_minus_i(odd[2]);
    odd[3] = minus(times_minus_i(odd[3]), odd[3]);
    V root_half = splat((T)0.70710678118654752440);
    UNROLLED for (int k = 0; k < 4; k++) {
        v[k] = k % 2 ? add_scaled(even[k], odd[k], root_half) : plus(even[k], odd[k]);
        v[k + 4] = k % 2 ? add_scaled(even[k], odd[k], -root_half) : minus(even[k], odd[k]);
    }
}

/* Values j and radix - j meet conjugate roots, so their sum meets only the roots' real parts and
 * their difference the imaginary ones. LOOP is UNROLLED where the radix is a constant. */
#define TRANSFORM_ODD(name, most, LOOP)                                             \
    INLINE void name(values *v, int radix, const T *roots) {                        \
        values sums[(most) / 2 + 1], differences[(most) / 2 + 1], first = v[0];     \
        int half = radix / 2;                                                       \
        LOOP for (int j = 1; j <= half; j++) {                                      \
            sums[j] = plus(v[j], v[radix - j]);                                     \
            differences[j] = minus(v[j], v[radix - j]);                             \
            v[0] = plus(v[0], sums[j]);                                             \
        }                                                                           \
        LOOP for (int k = 1; k <= half; k++) {                                      \
            values even = first, odd = {0};                                         \
            int power = 0;                                                          \
            LOOP for (int j = 1; j <= half; j++) {                                  \
                power += power + k < radix ? k : k - radix;                         \
                even = add_scaled(even, sums[j], splat(roots[2 * power]));          \
                odd = add_scaled(odd, differences[j], splat(roots[2 * power + 1])); \
            }                                                                       \
            v[k] = minus(even, times_minus_i(odd));                                 \
            v[radix - k] = plus(even, times_minus_i(odd));                          \
        }                                                                           \
    }
TRANSFORM_ODD(transform_odd, LARGEST_UNROLLED, UNROLLED)
TRANSFORM_ODD(transform_prime, TN_FFT_MAX_RADIX, )

INLINE values twiddled(values a, const T *twiddles, int q) {
    return twiddles && q
               ? times(a, (values){splat(twiddles[2 * q - 2]), splat(twiddles[2 * q - 1])})
               : a;
}

/* `radix` is a constant, or 0 for the pass's own. */
INLINE void butterfly(values *at, const tn_fft_pass *pass, int radix, const T *twiddles) {
    if (!radix) {
        values v[TN_FFT_MAX_RADIX];
        v[0] = at[0];
        for (int q = 1; q < pass->radix; q++)
            v[q] = twiddled(at[q * pass->span], twiddles, q);
        transform_prime(v, pass->radix, pass->roots);
        for (int q = 0; q < pass->radix; q++)
            at[q * pass->span] = v[q];
        return;
    }
    values v[LARGEST_UNROLLED];
    UNROLLED for (int q = 0; q < radix; q++) {
        v[q] = twiddled(at[q * pass->span], twiddles, q);
    }
    if (radix == 2)
        transform_2(&v[0], &v[1]);
    else if (radix == 4)
        transform_4(v);
    else if (radix == 8)
        transform_8(v);
    else
        transform_odd(v, radix, pass->roots);
    UNROLLED for (int q = 0; q < radix; q++) {
        at[q * pass->span] = v[q];
    }
}

INLINE void pass_of_radix(values *work, int64_t length, tn_fft_pass pass, int radix) {
    for (values *at = work; at < work + length; at += pass.span * pass.radix) {
        butterfly(at, &pass, radix, NULL);
        for (int64_t j = 1; j < pass.span; j++)
            butterfly(at + j, &pass, radix, (const T *)pass.twiddles + 2 * j * (pass.radix - 1));
    }
}

#define UNROLLED_RADICES(X) X(2) X(3) X(4) X(5) X(7) X(8) X(11) X(13)
#define RADIX_CASE(radix)                          \
    case radix:                                    \
        pass_of_radix(work, length, *pass, radix); \
        break;

static void run_pass(values *work, int64_t length, const tn_fft_pass *pass) {
    switch (pass->radix) {
        UNROLLED_RADICES(RADIX_CASE)
    default:
        pass_of_radix(work, length, *pass, 0);
    }
}

static void run_passes(values *work, int64_t length, const tn_fft_pass *passes, int count) {
    if (length * (int64_t)sizeof *work <= NEAR_BYTES) {
        for (int i = 0; i < count; i++)
            run_pass(work, length, &passes[i]);
        return;
    }
    const tn_fft_pass *last = &passes[count - 1];
    for (int q = 0; q < last->radix; q++)
        run_passes(work + q * last->span, last->span, passes, count - 1);
    run_pass(work, length, last);
}

/* Up to W lines of a sweep, on their way into the lanes or out. */
typedef struct {
    values *work;
    T *data;
    int64_t line_step, step; /* in reals */
    int64_t length;
    const int64_t *places;
    const values *twiddles;
    values factors;
} group;

INLINE void take(const group *g, int64_t j, values a) {
    g->work[g->places[j]] = (values){a.re, a.im * g->factors.im};
}

INLINE values result(const group *g, int64_t k) {
    return g->twiddles ? times(g->work[k], g->twiddles[k]) : scaled(g->work[k], g->factors);
}

/* A vector of each line, transposed, is the real and imaginary parts of `count` elements. */
INLINE void load_square(const group *g, int64_t lines, int64_t j, int64_t count) {
    vbytes v[W];
    const T *from = g->data + 2 * j;
    UNROLLED for (int i = 0; i < W; i++) {
        v[i] = (vbytes)load_first(from, 2 * count);
        from = opaque(from + (i + 1 < lines ? g->line_step : 0));
    }
    transpose_vectors(v, T_BYTES);
    UNROLLED for (int i = 0; i < HALF; i++) {
        if (i < count)
            take(g, j + i, (values){(V)v[2 * i], (V)v[2 * i + 1]});
    }
}

INLINE void store_square(const group *g, int64_t lines, int64_t k, int64_t count) {
    vbytes v[W];
    UNROLLED for (int i = 0; i < HALF; i++) {
        values a = result(g, k + (i < count ? i : 0));
        v[2 * i] = (vbytes)a.re, v[2 * i + 1] = (vbytes)a.im;
    }
    transpose_vectors(v, T_BYTES);
    T *to = g->data + 2 * k;
    UNROLLED for (int i = 0; i < W; i++) {
        if (i < lines) {
            store_first(to, (V)v[i], 2 * count);
            to = opaque(to + g->line_step);
        }
    }
}

static void load_lines(const group *lanes, int64_t lines) {
    const group g = *lanes;
    int64_t j = 0;
    if (g.line_step == 2) {
        for (; lines == W && j < g.length; j++)
            take(&g, j, load_values(g.data + j * g.step, W));
        for (; j < g.length; j++)
            take(&g, j, load_values(g.data + j * g.step, lines));
    }
    for (; lines == W && j + HALF <= g.length; j += HALF)
        load_square(&g, W, j, HALF);
    for (; j < g.length; j += HALF)
        load_square(&g, lines, j, tn_least(g.length - j, HALF));
}

static void store_lines(const group *lanes, int64_t lines) {
    const group g = *lanes;
    int64_t k = 0;
    if (g.line_step == 2) {
        for (; lines == W && k < g.length; k++)
            store_values(g.data + k * g.step, result(&g, k), W);
        for (; k < g.length; k++)
            store_values(g.data + k * g.step, result(&g, k), lines);
    }
    for (; lines == W && k + HALF <= g.length; k += HALF)
        store_square(&g, W, k, HALF);
    for (; k < g.length; k += HALF)
        store_square(&g, lines, k, tn_least(g.length - k, HALF));
}

INLINE void aim(group *g, tn_fft_lines lines, int64_t first, values by) {
    g->data = (T *)lines.data + 2 * first * lines.line_step;
    g->line_step = 2 * lines.line_step, g->step = 2 * lines.step;
    g->factors = by;
}

static void sweep(const tn_fft_sweep *s, int64_t begin, int64_t end, void *work) {
    group g = {.work = work, .length = s->passes->length, .places = s->passes->places};
    for (int64_t i = begin; i < end; i++) {
        int64_t lines = tn_least(s->lines - i * W, W);
        aim(&g, s->in, i * W, factors(1, s->signs.conj_in));
        load_lines(&g, lines);
        run_passes(work, g.length, s->passes->passes, s->passes->count);
        aim(&g, s->out, i * W, factors(s->signs.scale, s->signs.conj_out));
        g.twiddles = s->twiddles ? (const values *)s->twiddles + i * g.length : NULL;
        store_lines(&g, lines);
    }
}

typedef struct {
    T *out;
    const T *in;
    const values *table;
    int64_t count;
    values before, after;
} row;

INLINE void map_some(const row *r, bool mirrors, int64_t k, int64_t n) {
    values a = scaled(load_values(r->in + 2 * k, n), r->before);
    if (mirrors) {
        values m = scaled(load_values(r->in + 2 * (r->count - k - n), n), r->before);
        VI reversed = ((I)n - 1 - OF_I(numbers)()) & (W - 1);
        m = (values){shuffle(m.re, m.re, reversed), -shuffle(m.im, m.im, reversed)};
        a = plus(m, times(minus(a, m), r->table[k / W]));
    } else if (r->table) {
        a = times(a, r->table[k / W]);
    }
    store_values(r->out + 2 * k, scaled(a, r->after), n);
}

INLINE void map_row(void *out, const void *in, const void *table, int64_t count, tn_fft_signs signs,
                    bool mirrors) {
    row r = {
        out, in, table, count, factors(1, signs.conj_in), factors(signs.scale, signs.conj_out)};
    int64_t k = 0;
    for (; k + W <= count; k += W)
        map_some(&r, mirrors, k, W);
    if (k < count)
        map_some(&r, mirrors, k, count - k);
}

static void multiply(void *out, const void *in, const void *table, int64_t count,
                     tn_fft_signs signs) {
    map_row(out, in, table, count, signs, false);
}

static void mirror(void *out, const void *in, const void *table, int64_t count,
                   tn_fft_signs signs) {
    map_row(out, in, table, count, signs, true);
}

static void make_real(tn_fft_lines lines, int64_t count, int64_t place, double scale) {
    for (int64_t i = 0; i < count; i++) {
        T *value = (T *)lines.data + 2 * (i * lines.line_step + place);
        value[0] *= (T)scale, value[1] = 0;
    }
}

static void fold(void *sum, void *difference, const void *a, const void *b, double scale) {
    T x = *(const T *)a, y = *(const T *)b;
    *(T *)sum = (x + y) * (T)scale;
    *(T *)difference = (x - y) * (T)scale;
}

const tn_fft_kernels TN_SIMD(OF_T(tn_fft)) = {W, sweep, multiply, mirror, make_real, fold};

#endif
