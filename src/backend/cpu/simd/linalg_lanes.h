/* Small matrices side by side, one in each lane: their arithmetic, and moving them in and out. The
 * includer defines what element.h needs, COMPLEX as 0 or 1, and the DTYPE that names the kernels.
 */
#ifndef TN_BACKEND_CPU_SIMD_LINALG_LANES_H
#define TN_BACKEND_CPU_SIMD_LINALG_LANES_H

#include "backend/cpu/linalg.h"
#include "backend/cpu/simd/element.h"
#include "backend/cpu/simd/zip.h"

#include <float.h>

#define PARTS (1 + COMPLEX)
#define EPSILON ((T)(T_BYTES == 4 ? FLT_EPSILON : DBL_EPSILON))
#define SMALLEST ((T)(T_BYTES == 4 ? FLT_MIN : DBL_MIN))

/* One entry of each matrix. */
typedef struct {
    V re;
#if COMPLEX
    V im;
#endif
} entry;

/* Row-major. */
typedef struct {
    entry *at;
    int rows, columns;
} matrix;

#define AT(x, row, column) ((x).at[(row) * (x).columns + (column)])

/* Without COMPLEX, the imaginary part is not even compiled. */
#if COMPLEX
#define ENTRY(re, im) ((entry){re, im})
#define IF_COMPLEX(yes, no) (yes)
#else
#define ENTRY(re, im) ((entry){re})
#define IF_COMPLEX(yes, no) (no)
#endif

INLINE V choose(VI condition, V yes, V no) {
    return OF_T(select)(condition, yes, no);
}

INLINE bool any(VI mask) {
    return first_true_byte((vbytes)mask) < VECTOR_BYTES;
}

INLINE V absolute(V x) {
    return (V)((VI)x & ~(VI)splat((T)-0.0));
}

INLINE V with_sign_of(V size, V x) {
    return (V)((VI)size | ((VI)x & (VI)splat((T)-0.0)));
}

INLINE V greater(V a, V b) {
    return choose(a > b, a, b);
}

INLINE V root(V x) {
#if defined(__x86_64__) && T_BYTES == 4
    return X86(sqrt_ps)(x);
#elif defined(__x86_64__)
    return X86(sqrt_pd)(x);
#else
    return OF_T(vsqrtq)(x);
#endif
}

/* The power of two at or below a size, which scales without rounding. It is never subnormal. */
INLINE V power_of_two(V size) {
    return greater((V)((VI)size & (VI)splat((T)__builtin_inf())), splat(SMALLEST));
}

INLINE entry real(V x) {
    return ENTRY(x, splat(0));
}

INLINE entry conjugate(entry a) {
    return ENTRY(a.re, -a.im);
}

INLINE entry negated(entry a) {
    return ENTRY(-a.re, -a.im);
}

INLINE entry scaled(entry a, V factor) {
    return ENTRY(a.re * factor, a.im * factor);
}

INLINE entry times(entry a, entry b) {
    return ENTRY(IF_COMPLEX(a.re * b.re - a.im * b.im, a.re * b.re), a.re * b.im + a.im * b.re);
}

/* sum + a b */
INLINE entry add_product(entry sum, entry a, entry b) {
    V re = multiply_add(a.re, b.re, sum.re);
    return ENTRY(IF_COMPLEX(multiply_add(-a.im, b.im, re), re),
                 multiply_add(a.re, b.im, multiply_add(a.im, b.re, sum.im)));
}

INLINE entry pick(VI condition, entry yes, entry no) {
    return ENTRY(choose(condition, yes.re, no.re), choose(condition, yes.im, no.im));
}

INLINE void swap_where(VI condition, entry *a, entry *b) {
    entry old = *a;
    *a = pick(condition, *b, old);
    *b = pick(condition, old, *b);
}

/* |re| + |im|, by which LAPACK too chooses pivots. */
INLINE V size_of(entry a) {
    return IF_COMPLEX(absolute(a.re) + absolute(a.im), absolute(a.re));
}

INLINE V squared(entry a) {
    return IF_COMPLEX(a.re * a.re + a.im * a.im, a.re * a.re);
}

/* A real division, and not a reciprocal, so that equal rows cancel exactly. */
INLINE entry over(entry a, entry b) {
#if COMPLEX
    V unit = 1 / power_of_two(size_of(b));
    b = scaled(b, unit);
    a = times(scaled(a, unit), conjugate(b));
    return ENTRY(a.re / squared(b), a.im / squared(b));
#else
    return real(a.re / b.re);
#endif
}

/* The matrices that are in the lanes, and the work space that is left. */
typedef struct {
    const tn_linalg_job *job;
    int64_t first;
    int count;
    entry *free;
} group;

/* Loads and stores move whole squares of lanes, so each matrix has room for one more. */
INLINE matrix take(group *g, int64_t rows, int64_t columns) {
    matrix x = {g->free, (int)rows, (int)columns};
    g->free += rows * columns + W;
    return x;
}

/* Idle lanes repeat the last matrix. */
static matrix load_input(group *g, int input) {
    const tn_matrices *from = &g->job->in[input];
    matrix x = take(g, from->rows, from->columns);
    int64_t values = from->rows * from->columns * PARTS, step = from->step, last = g->count - 1;
    for (int64_t done = 0; done < values; done += W) {
        const char *first = from->data + g->first * step + done * T_BYTES;
        int64_t count = tn_least(values - done, W);
        vbytes square[W];
        UNROLLED for (int lane = 0; lane < W; lane++) {
            square[lane] =
                (vbytes)load_first((const T *)(first + tn_least(lane, last) * step), count);
        }
        transpose_vectors(square, T_BYTES);
        UNROLLED for (int i = 0; i < W; i++) {
            store((T *)x.at + (done + i) * W, (V)square[i]);
        }
    }
    return x;
}

/* `from` is a matrix, or for a real output one vector for each value. */
static void store_output(const group *g, int output, const void *from) {
    const tn_matrices *to = &g->job->out[output];
    int64_t step = to->step, values = step / T_BYTES;
    int lanes = g->count;
    for (int64_t done = 0; done < values; done += W) {
        char *first = to->data + g->first * step + done * T_BYTES;
        int64_t count = tn_least(values - done, W);
        vbytes square[W];
        UNROLLED for (int i = 0; i < W; i++) {
            square[i] = (vbytes)load((const T *)from + (done + i) * W);
        }
        transpose_vectors(square, T_BYTES);
        UNROLLED for (int lane = 0; lane < W; lane++) {
            if (lane < lanes)
                store_first((T *)(first + lane * step), (V)square[lane], count);
        }
    }
}

static matrix identity(group *g, int64_t rows, int64_t columns) {
    matrix x = take(g, rows, columns);
    for (int i = 0; i < x.rows; i++)
        for (int j = 0; j < x.columns; j++)
            AT(x, i, j) = real(splat((T)(i == j)));
    return x;
}

#endif
