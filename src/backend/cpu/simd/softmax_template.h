/* Softmax down columns, for the floating-point type ELEMENT. Each pass takes a band of rows across
 * the block before the next, and keeps what it knows of each column in a row of its own. */
#include "backend/cpu/simd/extremes.h"
#include "backend/cpu/simd/lanes.h"
#include "backend/cpu/simd/math.h"
#include "backend/cpu/softmax.h"

#define T ELEMENT

enum { BAND = 8, W = LANES(T), VECTORS = TN_SOFTMAX_WIDTH / W };

/* Bands are added up in f64, which keeps long sums accurate. */
typedef double wide __attribute__((vector_size(W * sizeof(double))));

typedef struct {
    V shifts[VECTORS], factors[VECTORS];
    wide sums[VECTORS];
} columns;

typedef enum { MAXIMA, POWERS, FINISH, GRADIENT_SUMS, GRADIENT } pass;

INLINE V get(tn_softmax_rows rows, int64_t row, int64_t vector, int64_t count) {
    return OP(load_some)((const T *)rows.data + row * rows.step + vector * W, count);
}

INLINE void put(tn_softmax_rows rows, int64_t row, int64_t vector, int64_t count, V v) {
    OP(store_some)((T *)rows.data + row * rows.step + vector * W, v, count);
}

/* Does a pass on `count` columns of vector `i`, in the rows from `row` to before `end`. */
INLINE void run_band(pass what, bool logarithm, const tn_softmax_block *b, columns *c, int64_t row,
                     int64_t end, int64_t i, int64_t count) {
    V sum = {0}, shift = what < GRADIENT_SUMS ? c->shifts[i] : sum;
    V factor = what == FINISH || what == GRADIENT ? c->factors[i] : sum;
    for (; row < end; row++) {
        V x = get(what == FINISH && !logarithm ? b->result : b->x, row, i, count);
        V seed = what >= GRADIENT_SUMS ? get(b->seed, row, i, count) : x;
        if (what == MAXIMA) {
            shift = OP(higher)(x, shift);
        } else if (what == POWERS) {
            V power = OP(exp)(x - shift);
            sum += power;
            if (!logarithm)
                put(b->result, row, i, count, power);
        } else if (what == FINISH) {
            put(b->result, row, i, count, logarithm ? x - shift - factor : x * factor);
        } else if (what == GRADIENT_SUMS) {
            sum += logarithm ? seed : OP(chain)(seed, x);
        } else {
            put(b->result, row, i, count,
                logarithm ? seed - OP(chain)(OP(exp)(x), factor) : OP(chain)(x, seed - factor));
        }
    }
    if (what == MAXIMA)
        c->shifts[i] = shift;
    else if (what == POWERS || what == GRADIENT_SUMS)
        c->sums[i] += __builtin_convertvector(sum, wide);
}

INLINE void run_pass(pass what, bool logarithm, const tn_softmax_block *b, columns *c) {
    int64_t whole = b->width / W, tail = b->width % W;
    for (int64_t row = 0; row < b->length; row += BAND) {
        int64_t end = tn_least(row + BAND, b->length);
        for (int64_t i = 0; i < whole; i++)
            run_band(what, logarithm, b, c, row, end, i, W);
        if (tail)
            run_band(what, logarithm, b, c, row, end, whole, tail);
    }
}

INLINE void normalize(bool logarithm, tn_softmax_block b) {
    columns c;
    for (int64_t i = 0; i * W < b.width; i++) {
        c.shifts[i] = SPLAT(-INFINITY);
        c.sums[i] = (wide){0};
    }
    run_pass(MAXIMA, logarithm, &b, &c);
    run_pass(POWERS, logarithm, &b, &c);
    for (int64_t i = 0; i * W < b.width; i++) {
        V total = __builtin_convertvector(c.sums[i], V);
        c.factors[i] = logarithm ? OP(log)(total) : 1 / total;
    }
    run_pass(FINISH, logarithm, &b, &c);
}

INLINE void pull_back(bool logarithm, tn_softmax_block b) {
    columns c;
    for (int64_t i = 0; i * W < b.width; i++)
        c.sums[i] = (wide){0};
    run_pass(GRADIENT_SUMS, logarithm, &b, &c);
    for (int64_t i = 0; i * W < b.width; i++)
        c.factors[i] = __builtin_convertvector(c.sums[i], V);
    run_pass(GRADIENT, logarithm, &b, &c);
}

static void forward(const tn_softmax_block *block) {
    if (block->logarithm)
        normalize(true, *block);
    else
        normalize(false, *block);
}

static void gradient(const tn_softmax_block *block) {
    if (block->logarithm)
        pull_back(true, *block);
    else
        pull_back(false, *block);
}

const tn_softmax_kernels TN_SIMD(TN_PASTE(tn_softmax, ELEMENT)) = {forward, gradient};
