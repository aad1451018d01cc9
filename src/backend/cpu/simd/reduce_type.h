/* The reduction kernels for one element type. The includer defines T; I, the signed integer type of
 * its size; and LOWEST and HIGHEST. `kind` is a constant wherever these are inlined. */
#define F(name) TN_PASTE(name, T)
#define FI(name) TN_PASTE(name, I)
#define V VECTOR_OF(T)
#define VI VECTOR_OF(I)
#define FOLDING                   \
    F(combine_bytes), (folding) { \
        sizeof(T), kind           \
    }

INLINE VI F(is_nan)(V x) {
    V same = x;
    return x != same;
}

INLINE V F(identity)(tn_reduce_kind kind) {
    return F(splat)(kind == TN_REDUCE_MAX   ? LOWEST
                    : kind == TN_REDUCE_MIN ? HIGHEST
                                            : (T)(kind == TN_REDUCE_PROD));
}

/* A running total should be `b`: see extremes.h. */
INLINE V F(combine)(tn_reduce_kind kind, V a, V b) {
    if (kind == TN_REDUCE_MAX || kind == TN_REDUCE_MIN)
        return kind == TN_REDUCE_MAX ? F(higher)(a, b) : F(lower)(a, b);
    return kind == TN_REDUCE_PROD ? a * b : a + b;
}

INLINE vbytes F(combine_bytes)(folding f, vbytes a, vbytes b) {
    return (vbytes)F(combine)(f.kind, (V)a, (V)b);
}

/* What `count` elements add to a result. */
INLINE V F(term)(tn_reduce_kind kind, const T *x, int64_t count, V center) {
    V v = F(load_some)(x, count);
    return kind == TN_REDUCE_SQUARES ? (v - center) * (v - center) : v;
}

/* A row reduced to one vector. */
INLINE V F(row_to_vector)(tn_reduce_kind kind, const T *x, int64_t width, V center) {
    const int64_t lanes = LANES(T);
    V identity = F(identity)(kind), total = identity;
    int64_t i = 0;
    /* Runs of 16 terms a lane keep a sum's error small however narrow the vectors are. */
    while (i + 4 * lanes <= width) {
        V totals[4] = {identity, identity, identity, identity};
        for (int64_t end = tn_least(width, i + 64 * lanes); i + 4 * lanes <= end; i += 4 * lanes)
            UNROLLED for (int k = 0; k < 4; k++) {
                if (kind != TN_REDUCE_SUM) /* for a plain sum, the hardware does better */
                    fetch_ahead(x + i + k * lanes);
                V term = F(term)(kind, x + i + k * lanes, lanes, center);
                totals[k] = F(combine)(kind, term, totals[k]);
            }
        V run = F(combine)(kind, F(combine)(kind, totals[0], totals[1]),
                           F(combine)(kind, totals[2], totals[3]));
        total = F(combine)(kind, run, total);
    }
    for (; i + lanes <= width; i += lanes)
        total = F(combine)(kind, F(term)(kind, x + i, lanes, center), total);
    if (i < width) {
        V term = F(term)(kind, x + i, width % lanes, center);
        total = F(combine)(kind, F(select)(FI(numbers)() < (I)(width - i), term, identity), total);
    }
    return total;
}

INLINE V F(center_of)(tn_reduce_kind kind, const tn_reduce_block *block, int64_t row) {
    return F(splat)(kind == TN_REDUCE_SQUARES ? ((const T *)block->center)[row * block->center_step]
                                              : 0);
}

INLINE vbytes F(row_at)(tn_reduce_kind kind, const tn_reduce_block *block, int64_t row) {
    return (vbytes)F(row_to_vector)(kind, (const T *)block->x + row * block->step, block->width,
                                    F(center_of)(kind, block, row));
}

/* The same for a row that fits a vector, where a whole one can be read. */
INLINE vbytes F(short_row_at)(tn_reduce_kind kind, const tn_reduce_block *block, int64_t row) {
    V term = F(term)(kind, (const T *)block->x + row * block->step, LANES(T),
                     F(center_of)(kind, block, row));
    return (vbytes)F(select)(FI(numbers)() < (I)block->width, term, F(identity)(kind));
}

INLINE void F(reduce_rows)(tn_reduce_kind kind, tn_reduce_block block) {
    int64_t row = 0, short_rows = 0;
    if (block.width <= LANES(T) && block.rows > LANES(T) && block.step > 0)
        short_rows = block.rows - (LANES(T) - block.width + block.step - 1) / block.step;
    for (; row + LANES(T) <= block.rows; row += LANES(T)) {
        vbytes v[LANES(T)];
        if (row + LANES(T) <= short_rows) {
            UNROLLED for (int i = 0; i < LANES(T); i++) {
                v[i] = F(short_row_at)(kind, &block, row + i);
            }
        } else {
            for (int i = 0; i < LANES(T); i++)
                v[i] = F(row_at)(kind, &block, row + i);
        }
        F(store)((T *)block.y + row, (V)fold_across(FOLDING, v));
    }
    for (; row < block.rows; row++)
        ((T *)block.y)[row] = ((V)fold_lanes(FOLDING, F(row_at)(kind, &block, row)))[0];
}

/* Reduces `count` columns of the BAND rows from `x` on that are `apart` elements apart. */
INLINE V F(reduce_band)(tn_reduce_kind kind, const T *x, int64_t apart, int64_t count, V center) {
    V band = F(term)(kind, x, count, center);
    UNROLLED for (int k = 1; k < BAND; k++) {
        band = F(combine)(kind, F(term)(kind, x + k * apart, count, center), band);
    }
    return band;
}

/* Adds to the results of `count` columns, from `column` on, the bands from `band` to before `end`.
 * A band's rows are spread over the block, so that memory is read in a few long streams. The first
 * band also takes the rows that are left over. */
INLINE void F(reduce_strip)(tn_reduce_kind kind, const tn_reduce_block *block, int64_t band,
                            int64_t end, int64_t column, int64_t count) {
    const T *x = (const T *)block->x + column;
    T *y = (T *)block->y + column;
    int64_t bands = block->rows / BAND;
    V identity = F(identity)(kind);
    V center = kind == TN_REDUCE_SQUARES ? F(load_some)((const T *)block->center + column, count)
                                         : identity;
    V total = band > 0 || block->resume ? F(load_some)(y, count) : identity;
    for (int64_t row = bands * BAND; band == 0 && row < block->rows; row++)
        total = F(combine)(kind, F(term)(kind, x + row * block->step, count, center), total);
    for (; band < end; band++) {
        V sum = F(reduce_band)(kind, x + band * block->step, bands * block->step, count, center);
        total = F(combine)(kind, sum, total);
    }
    F(store_some)(y, total, count);
}

INLINE void F(reduce_columns)(tn_reduce_kind kind, tn_reduce_block block) {
    int64_t tail = block.width % LANES(T), whole = block.width - tail, bands = block.rows / BAND;
    for (int64_t batch = 0;;) {
        for (int64_t column = 0; column < whole; column += LANES(T))
            F(reduce_strip)(kind, &block, 0, bands > 0, column, LANES(T));
        for (int64_t band = 1; whole && band < bands; band++)
            for (int64_t column = 0; column < whole; column += LANES(T))
                F(reduce_strip)(kind, &block, band, band + 1, column, LANES(T));
        if (tail)
            F(reduce_strip)(kind, &block, 0, bands, whole, tail);
        if (++batch == block.batches)
            return;
        block.x = (const T *)block.x + block.batch_step;
        block.y = (T *)block.y + block.width;
        if (kind == TN_REDUCE_SQUARES)
            block.center = (const T *)block.center + block.center_step;
    }
}

#include "backend/cpu/simd/search_type.h"

#undef FOLDING
#undef F
#undef FI
#undef V
#undef VI
#undef T
#undef I
#undef LOWEST
#undef HIGHEST
