/* Factors the length of an FFT, and makes its tables. */
#include "backend/cpu/fft.h"

#include "core/integer.h"
#include "core/memory.h"

#include <math.h>

enum { LONGEST_WHOLE = 4096, MOST_PASSES = 64 };

typedef struct {
    double re, im;
} number;

/* exp(-2 pi i k / n), from an angle of at most an eighth of a turn. It is exact on the axes. */
static number exact_root(int64_t k, int64_t n) {
    int64_t quarters = (4 * k + n / 2) / n;
    double angle = 1.57079632679489661923 * (double)(4 * k - quarters * n) / (double)n;
    number w = {cos(angle), -sin(angle)};
    for (; quarters; quarters--)
        w = (number){w.im, -w.re};
    return w;
}

/* The roots of unity of one order. Of a large one, each is a product from two short tables. */
typedef struct {
    int64_t order;
    int shift;
    number *fine, *coarse;
} roots;

static bool make_roots(roots *r, int64_t order) {
    *r = (roots){.order = order, .shift = 14};
    while (order >> r->shift >> r->shift)
        r->shift++;
    int64_t fine = tn_least(order, (int64_t)1 << r->shift), coarse = ((order - 1) >> r->shift) + 1;
    if (!(r->fine = tn_malloc((size_t)(fine + coarse) * sizeof(number))))
        return false;
    r->coarse = r->fine + fine;
    for (int64_t k = 0; k < fine; k++)
        r->fine[k] = exact_root(k, order);
    for (int64_t k = 0; k < coarse; k++)
        r->coarse[k] = exact_root(k << r->shift, order);
    return true;
}

static number root(const roots *r, int64_t k) {
    number a = r->fine[k & (((int64_t)1 << r->shift) - 1)], b = r->coarse[k >> r->shift];
    return (number){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

/* Sets a value in groups of `lanes`: a table's, or with 1 those of a plain array. */
static void put(const tn_fft_plan *plan, void *values, int64_t lanes, int64_t index, number z) {
    int64_t place = 2 * index - (index & (lanes - 1));
    if (plan->dtype == TN_C64)
        ((float *)values)[place] = (float)z.re, ((float *)values)[place + lanes] = (float)z.im;
    else
        ((double *)values)[place] = z.re, ((double *)values)[place + lanes] = z.im;
}

static number get(const tn_fft_plan *plan, const void *values, int64_t index) {
    const float *narrow = values;
    return plan->dtype == TN_C64 ? (number){narrow[2 * index], narrow[2 * index + 1]}
                                 : ((const number *)values)[index];
}

static int64_t in_vectors(const tn_fft_plan *plan, int64_t count) {
    return (count + plan->kernels->lanes - 1) & -plan->kernels->lanes;
}

static void *new_table(tn_memo *memo, const tn_fft_plan *plan, int64_t count) {
    return tn_memo_alloc(memo, in_vectors(plan, count), (size_t)plan->size);
}

/* Returns the number of radices, or -1 if a prime factor is too large for one. */
static int factor(int64_t length, int radices[MOST_PASSES]) {
    int count = 0;
    for (int prime = TN_FFT_MAX_RADIX; prime > 2; prime -= 2) {
        bool composite = (prime > 3 && prime % 3 == 0) || (prime > 7 && prime % 7 == 0) ||
                         (prime > 5 && prime % 5 == 0);
        for (; !composite && length % prime == 0; length /= prime)
            radices[count++] = prime;
    }
    if (length & (length - 1))
        return -1;
    for (; length > 1; length /= radices[count++])
        radices[count] = length == 16 ? 4 : (int)tn_least(length, 8);
    return count;
}

static bool make_pass(tn_memo *memo, const tn_fft_plan *plan, const roots *r, tn_fft_pass *pass) {
    int radix = pass->radix;
    char *values = tn_memo_alloc(memo, radix + pass->span * (radix - 1), (size_t)plan->size);
    if (!values)
        return false;
    pass->roots = values;
    pass->twiddles = values + radix * plan->size;
    int64_t next = 0, step = r->order / (pass->span * radix);
    for (int q = 0; q < radix; q++)
        put(plan, values, 1, next++, exact_root(q, radix));
    for (int64_t j = 0; j < pass->span; j++)
        for (int q = 1; q < radix; q++)
            put(plan, values, 1, next++, root(r, j * q * step));
    return true;
}

static bool make_passes(tn_memo *memo, const tn_fft_plan *plan, const roots *r, int64_t length,
                        tn_fft_passes *result) {
    int radices[MOST_PASSES], count = factor(length, radices);
    int64_t *places = tn_memo_alloc(memo, length, sizeof *places), span = 1;
    tn_fft_pass *passes = places ? tn_memo_alloc(memo, count, sizeof *passes) : NULL;
    if (!passes)
        return false;
    for (int i = 0; i < count; span *= radices[i++]) {
        passes[i] = (tn_fft_pass){.radix = radices[i], .span = span};
        if (!make_pass(memo, plan, r, &passes[i]))
            return false;
        for (int64_t j = span * radices[i] - 1; j > 0; j--)
            places[j] = places[j / radices[i]] + j % radices[i] * span;
    }
    *result = (tn_fft_passes){length, places, count, passes};
    return true;
}

/* The lanes that a matrix's two sweeps use, for each of its elements: 1 if none is idle. */
static double waste(const tn_fft_plan *plan, int64_t rows, int64_t columns) {
    return (double)(rows * in_vectors(plan, columns) + columns * in_vectors(plan, rows)) /
           (double)(2 * rows * columns);
}

/* The rows of the matrix that leaves the fewest lanes idle, among those that are nearly square. */
static int64_t choose_rows(const tn_fft_plan *plan, int64_t length) {
    int64_t best = 0;
    double least = INFINITY;
    for (int64_t rows = 2; rows * rows <= length; rows++) {
        int64_t columns = length / rows;
        if (length % rows)
            continue;
        double cost = waste(plan, rows, columns) * (1 + 0.01 * (double)columns / (double)rows);
        if (cost < least)
            least = cost, best = rows;
    }
    return best;
}

static bool make_matrix(tn_memo *memo, tn_fft_plan *plan, const roots *r, int64_t rows) {
    int64_t columns = plan->smooth_length / rows, lanes = plan->kernels->lanes;
    void *twiddles = new_table(memo, plan, rows * in_vectors(plan, columns));
    if (!twiddles)
        return false;
    for (int64_t first = 0; first < columns; first += lanes)
        for (int64_t k = 0; k < rows; k++)
            for (int64_t j = first; j < tn_least(first + lanes, columns); j++)
                put(plan, twiddles, lanes, first * rows + k * lanes + j - first, root(r, j * k));
    plan->twiddles = twiddles;
    return make_passes(memo, plan, r, rows, &plan->first) &&
           make_passes(memo, plan, r, columns, &plan->second);
}

static bool make_smooth(tn_memo *memo, tn_fft_plan *plan) {
    int64_t length = plan->smooth_length, rows = choose_rows(plan, length);
    /* Whole lines leave no lane idle, but long ones overflow the nearest cache. */
    plan->prefers_whole =
        length <= 512 || (length <= 1024 && waste(plan, rows, length / rows) > 1.1);
    roots r;
    bool made = make_roots(&r, length) && (!rows || make_matrix(memo, plan, &r, rows)) &&
                (length > LONGEST_WHOLE || make_passes(memo, plan, &r, length, &plan->whole));
    tn_free(r.fine);
    return made;
}

/* The least length from `least` on that is a power of two times a few small primes. */
static int64_t fast_length(int64_t least) {
    static const int odd_parts[] = {1, 3, 5, 7, 9, 11};
    int64_t best = INT64_MAX;
    for (int i = 0; i < 6; i++) {
        int64_t length = odd_parts[i];
        while (length < least)
            length *= 2;
        best = tn_least(best, length);
    }
    return best;
}

/* With the chirp c[j] = exp(-pi i j^2 / n), the transform is c times the convolution of c x with
 * the conjugate of c. The filter is the spectrum of that conjugate. */
static bool make_convolution(tn_memo *memo, tn_fft_plan *plan) {
    int64_t n = plan->length, m = plan->smooth_length, lanes = plan->kernels->lanes;
    void *chirp, *filter;
    char *lane_space = NULL;
    roots r = {0};
    bool ready = (chirp = new_table(memo, plan, n)) && (filter = new_table(memo, plan, m)) &&
                 make_roots(&r, 2 * n) &&
                 (lane_space = tn_block_alloc((size_t)(tn_fft_lane_bytes(plan) + m * plan->size)));
    if (ready) {
        for (int64_t j = 0, square = 0; j < n; square = (square + 2 * j++ + 1) % (2 * n)) {
            number c = root(&r, square), conjugate = {c.re, -c.im};
            put(plan, chirp, lanes, j, c);
            put(plan, filter, 1, j, conjugate);
            put(plan, filter, 1, j ? m - j : 0, conjugate);
        }
        char *spectrum = lane_space + tn_fft_lane_bytes(plan);
        tn_fft_smooth(&(tn_fft_work){.plan = plan, .parts = 1, .lanes = lane_space},
                      (tn_fft_lines){spectrum, m, 1}, (tn_fft_lines){filter, m, 1}, 1,
                      (tn_fft_signs){.scale = 1 / (double)m});
        for (int64_t k = 0; k < m; k++)
            put(plan, filter, lanes, k, get(plan, spectrum, k));
        plan->chirp = chirp, plan->filter = filter;
        tn_block_free(lane_space);
    }
    tn_free(r.fine);
    return ready;
}

/* (1 - i w^k) / 2 from k = 1 on, where w is the root of the real values' own length. */
static bool make_pairing(tn_memo *memo, tn_fft_plan *plan) {
    void *pairing = new_table(memo, plan, plan->length);
    roots r;
    if (!pairing || !make_roots(&r, 2 * plan->length))
        return false;
    for (int64_t k = 1; k < plan->length; k++) {
        number w = root(&r, k);
        put(plan, pairing, plan->kernels->lanes, k - 1, (number){(1 + w.im) / 2, -w.re / 2});
    }
    plan->pairing = pairing;
    tn_free(r.fine);
    return true;
}

typedef struct {
    const tn_fft_kernels *kernels;
    int64_t length;
    int32_t dtype, paired;
} plan_key;

static const void *make_plan(tn_memo *memo, const void *bytes) {
    const plan_key *key = bytes;
    tn_fft_plan *plan = tn_memo_alloc(memo, 1, sizeof *plan);
    if (!plan)
        return NULL;
    int radices[MOST_PASSES];
    bool smooth = factor(key->length, radices) >= 0;
    *plan = (tn_fft_plan){.kernels = key->kernels,
                          .dtype = (tn_dtype)key->dtype,
                          .size = key->dtype == TN_C64 ? 8 : 16,
                          .length = key->length,
                          .smooth_length = smooth ? key->length : fast_length(2 * key->length - 1)};
    bool made = make_smooth(memo, plan) && (smooth || make_convolution(memo, plan)) &&
                (!key->paired || make_pairing(memo, plan));
    return made ? plan : NULL;
}

tn_memo *tn_fft_plan_for(tn_dtype dtype, int64_t length, bool paired) {
    plan_key key = {dtype == TN_C64 ? TN_SIMD_PICK(tn_fft_f32) : TN_SIMD_PICK(tn_fft_f64), length,
                    (int32_t)dtype, paired};
    return tn_memo_get(make_plan, &key, sizeof key);
}
