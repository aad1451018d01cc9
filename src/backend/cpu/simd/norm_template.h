/* Layer normalization for one element type: see element.h.
 *
 * Each step of a row waits for a sum across lanes. So short rows go in blocks, and each step is
 * taken for a whole block before the next, which lets the processor overlap them. */
#ifndef TN_BACKEND_CPU_SIMD_NORM_TEMPLATE_H
#define TN_BACKEND_CPU_SIMD_NORM_TEMPLATE_H

#include "backend/cpu/norm.h"
#include "backend/cpu/simd/element.h"

enum {
    BLOCK_ROWS = 16,
    BLOCK_BYTES = 4096,
    RUN = 128 * W /* elements that are added up apart, which keeps long sums accurate */
};

/* Does `statement` for each vector from element `i` on. It has `n` elements, a constant but last.
 */
#define EACH_VECTOR(i, end, statement)       \
    do {                                     \
        for (; (i) + W <= (end); (i) += W) { \
            const int64_t n = W;             \
            statement;                       \
        }                                    \
        if ((i) < (end)) {                   \
            const int64_t n = (end) - (i);   \
            statement;                       \
        }                                    \
    } while (0)

typedef struct {
    const T *x, *seed, *weight;
    int64_t length;
    V mean; /* 0 until it is known */
} row;

/* The sums of x - mean or its square, of the weighted seed, and of their product. */
typedef struct {
    V values, seeds, products;
} sums;

typedef enum { VALUES, SQUARES, WITH_SEEDS } summing;

INLINE V weighted_seed(row r, int64_t i, int64_t n) {
    V seed = load_first(r.seed + i, n);
    return r.weight ? seed * load_first(r.weight + i, n) : seed;
}

INLINE void add_vector(sums *s, summing what, row r, int64_t i, int64_t n) {
    V x = load_first(r.x + i, n);
    if (what == VALUES) {
        s->values += x;
        return;
    }
    x -= r.mean;
    if (n < W)
        x = (V)((VI)x & (OF_I(numbers)() < (I)n));
    s->values = multiply_add(x, x, s->values);
    if (what == WITH_SEEDS) {
        V seed = weighted_seed(r, i, n);
        s->seeds += seed;
        s->products = multiply_add(seed, x, s->products);
    }
}

INLINE sums add_sums(sums a, sums b) {
    return (sums){a.values + b.values, a.seeds + b.seeds, a.products + b.products};
}

INLINE T across_lanes(V v) {
    UNROLLED for (int run = W / 2; run; run /= 2) v += shuffle(v, v, OF_I(numbers)() ^ run);
    return v[0];
}

INLINE sums sum_row(summing what, row r) {
    sums total = {0};
    for (int64_t start = 0; start < r.length; start += RUN) {
        int64_t i = start, end = tn_least(start + RUN, r.length);
        sums s[4] = {0};
        for (; i + 4 * W <= end; i += 4 * W) {
            UNROLLED for (int k = 0; k < 4; k++)
                add_vector(&s[what == WITH_SEEDS ? k % 2 : k], what, r, i + k * W, W);
        }
        EACH_VECTOR(i, end, add_vector(&s[0], what, r, i, n));
        total = add_sums(total, add_sums(add_sums(s[0], s[1]), add_sums(s[2], s[3])));
    }
    return total;
}

/* What is known of each row of a block. The last two are means over the row: of the weighted seed,
 * and of that times x - mean, over the variance. */
typedef struct {
    T means[BLOCK_ROWS], gains[BLOCK_ROWS], offsets[BLOCK_ROWS], tilts[BLOCK_ROWS];
} moments;

INLINE row row_at(const tn_norm_arrays *a, int64_t index, T mean) {
    const T *seed = a->seed ? (const T *)a->seed + index * a->length : NULL;
    return (row){(const T *)a->x + index * a->length, seed, a->weight, a->length, splat(mean)};
}

INLINE void measure_block(moments *m, summing what, const tn_norm_arrays *a, int64_t first,
                          int64_t rows) {
    T length = (T)a->length, share = 1 / length;
    for (int64_t k = 0; k < rows; k++)
        m->means[k] =
            a->rms ? 0 : across_lanes(sum_row(VALUES, row_at(a, first + k, 0)).values) / length;
    for (int64_t k = 0; k < rows; k++) {
        sums s = sum_row(what, row_at(a, first + k, m->means[k]));
        m->gains[k] = across_lanes(s.values) * share + (T)a->eps;
        if (what == WITH_SEEDS) {
            m->offsets[k] = a->rms ? 0 : across_lanes(s.seeds) * share;
            m->tilts[k] = across_lanes(s.products) * share / m->gains[k];
        }
    }
    for (int64_t k = 0; k < rows; k++)
        m->gains[k] = 1 / _Generic((T)0, f32 : __builtin_sqrtf, f64 : __builtin_sqrt)(m->gains[k]);
}

INLINE int64_t block_rows(int64_t length) {
    return tn_least(BLOCK_BYTES / (length * T_BYTES) + 1, BLOCK_ROWS);
}

/* Only the first pass over a block would touch memory, so the last asks for the next block. */
INLINE void fetch(const T *at, int64_t ahead) {
    __builtin_prefetch((const void *)((uintptr_t)at + (uintptr_t)ahead * T_BYTES));
}

INLINE void store_normalized(T *to, row r, V gain, const T *bias, int64_t ahead, int64_t i,
                             int64_t n) {
    fetch(r.x + i, ahead);
    V y = (load_first(r.x + i, n) - r.mean) * gain;
    y = r.weight ? y * load_first(r.weight + i, n) : y;
    store_first(to + i, bias ? y + load_first(bias + i, n) : y, n);
}

static void normalize(const tn_norm_arrays *arrays, int64_t end) {
    const tn_norm_arrays a = *arrays;
    int64_t step = block_rows(a.length), ahead = step * a.length;
    for (int64_t first = 0; first < end; first += step) {
        int64_t rows = tn_least(end - first, step);
        moments m;
        measure_block(&m, SQUARES, &a, first, rows);
        for (int64_t k = 0; k < rows; k++) {
            row r = row_at(&a, first + k, m.means[k]);
            T *to = (T *)a.result + (first + k) * a.length;
            V gain = splat(m.gains[k]);
            int64_t i = 0;
            EACH_VECTOR(i, a.length, store_normalized(to, r, gain, a.bias, ahead, i, n));
        }
    }
}

INLINE V inverse_root(V v) {
#ifdef __x86_64__
    return 1 / _Generic((T)0, f32 : (V)X86(sqrt_ps)((vf32)v), f64 : (V)X86(sqrt_pd)((vf64)v));
#else
    return 1 / _Generic((T)0, f32 : (V)vsqrtq_f32((vf32)v), f64 : (V)vsqrtq_f64((vf64)v));
#endif
}

/* Normalizes `n` of the columns, from number `i` on. */
INLINE void normalize_strip(const tn_norm_arrays *a, int64_t count, int64_t i, int64_t n) {
    const T *x = (const T *)a->x + i, *weight = a->weight, *bias = a->bias;
    V mean = {0}, squares = {0};
    for (int64_t k = 0; !a->rms && k < a->length; k++)
        mean += load_first(x + k * count, n);
    mean /= (T)a->length;
    for (int64_t k = 0; k < a->length; k++) {
        V centered = load_first(x + k * count, n) - mean;
        squares = multiply_add(centered, centered, squares);
    }
    V gain = inverse_root(squares * (1 / (T)a->length) + (T)a->eps);
    for (int64_t k = 0; k < a->length; k++) {
        V y = (load_first(x + k * count, n) - mean) * gain;
        y = weight ? y * weight[k] : y;
        store_first((T *)a->result + i + k * count, bias ? y + bias[k] : y, n);
    }
}

static void normalize_columns(const tn_norm_arrays *arrays, int64_t count) {
    const tn_norm_arrays a = *arrays;
    int64_t i = 0;
    EACH_VECTOR(i, count, normalize_strip(&a, count, i, n));
}

INLINE V gradient_at(row r, V gain, V offset, V tilt, int64_t ahead, int64_t i, int64_t n) {
    fetch(r.x + i, ahead);
    fetch(r.seed + i, ahead);
    return multiply_add(r.mean - load_first(r.x + i, n), tilt, weighted_seed(r, i, n) - offset) *
           gain;
}

static void input_gradient(const tn_norm_arrays *arrays, int64_t end) {
    const tn_norm_arrays a = *arrays;
    int64_t step = block_rows(a.length), ahead = step * a.length;
    for (int64_t first = 0; first < end; first += step) {
        int64_t rows = tn_least(end - first, step);
        moments m;
        measure_block(&m, WITH_SEEDS, &a, first, rows);
        for (int64_t k = 0; k < rows; k++) {
            row r = row_at(&a, first + k, m.means[k]);
            T *to = (T *)a.result + (first + k) * a.length,
              *kept = (T *)a.moments + 2 * (first + k);
            kept[0] = m.means[k], kept[1] = m.gains[k];
            V gain = splat(m.gains[k]), offset = splat(m.offsets[k]), tilt = splat(m.tilts[k]);
            int64_t i = 0;
            EACH_VECTOR(i, a.length,
                        store_first(to + i, gradient_at(r, gain, offset, tilt, ahead, i, n), n));
        }
    }
}

typedef double wide __attribute__((vector_size(W * sizeof(double)), aligned(sizeof(double))));

/* Adds up a vector's worth of the columns of some rows. */
INLINE void add_columns(const tn_norm_arrays *a, int64_t first, int64_t rows, double *totals,
                        int64_t i, int64_t n) {
    const T *x = (const T *)a->x + first * a->length + i,
            *seed = (const T *)a->seed + first * a->length + i;
    const T *kept = (const T *)a->moments + 2 * first;
    V weights = {0}, biases = {0};
    for (int64_t k = 0; k < rows; k++) {
        V g = load_first(seed + k * a->length, n);
        V normalized =
            (load_first(x + k * a->length, n) - splat(kept[2 * k])) * splat(kept[2 * k + 1]);
        weights = multiply_add(g, normalized, weights);
        biases += g;
    }
    *(wide *)(totals + i) += __builtin_convertvector(weights, wide);
    *(wide *)(totals + tn_norm_sums_length(a->length) + i) += __builtin_convertvector(biases, wide);
}

static void add_affine_gradient(const tn_norm_arrays *arrays, int64_t end, double *totals) {
    const tn_norm_arrays a = *arrays;
    for (int64_t first = 0; first < end; first += BLOCK_ROWS) {
        int64_t i = 0;
        EACH_VECTOR(i, a.length,
                    add_columns(&a, first, tn_least(end - first, BLOCK_ROWS), totals, i, n));
    }
}

const tn_norm_kernels TN_SIMD(OF_T(tn_norm)) = {normalize, normalize_columns, input_gradient,
                                                add_affine_gradient};

#endif
