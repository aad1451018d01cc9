/* The reduction kernels for one element type. The includer defines T; I, the signed integer type of
 * its size; and LOWEST and HIGHEST. `kind` is a constant wherever these are inlined. */
#define F(name) TN_PASTE(name, T)
#define FI(name) TN_PASTE(name, I)
#define V VECTOR_OF(T)
#define VI VECTOR_OF(I)

INLINE VI F(is_nan)(V x) {
    V same = x;
    return x != same;
}

INLINE V F(identity)(tn_reduce_kind kind) {
    return F(splat)(kind == TN_REDUCE_MAX   ? LOWEST
                    : kind == TN_REDUCE_MIN ? HIGHEST
                                            : (T)(kind == TN_REDUCE_PROD));
}

INLINE V F(combine)(tn_reduce_kind kind, V a, V b) {
    if (kind == TN_REDUCE_MAX || kind == TN_REDUCE_MIN)
        return F(select)((kind == TN_REDUCE_MAX ? a > b : a < b) | F(is_nan)(a), a, b);
    return kind == TN_REDUCE_PROD ? a * b : a + b;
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
                totals[k] = F(combine)(kind, totals[k], term);
            }
        V run = F(combine)(kind, F(combine)(kind, totals[0], totals[1]),
                           F(combine)(kind, totals[2], totals[3]));
        total = F(combine)(kind, total, run);
    }
    for (; i + lanes <= width; i += lanes)
        total = F(combine)(kind, total, F(term)(kind, x + i, lanes, center));
    if (i < width) {
        V term = F(term)(kind, x + i, width % lanes, center);
        total = F(combine)(kind, total, F(select)(FI(numbers)() < (I)(width - i), term, identity));
    }
    return total;
}

/* Combines neighbouring lanes: those of `a` fill the lower half, and those of `b` the upper. */
INLINE V F(fold)(tn_reduce_kind kind, V a, V b) {
    VI even = FI(numbers)() * 2;
    return F(combine)(kind, (V)FI(shuffle)((VI)a, (VI)b, even),
                      (V)FI(shuffle)((VI)a, (VI)b, even + 1));
}

/* Lane i of the result is all of vectors[i]. Folding many at once makes short rows cheap. */
INLINE V F(fold_all)(tn_reduce_kind kind, V *vectors, int count) {
    int lanes = LANES(T);
    for (; count > 1; count = (count + 1) / 2, lanes /= 2) {
        vectors[count] = vectors[0];
        for (int i = 0; i < count; i += 2)
            vectors[i / 2] = F(fold)(kind, vectors[i], vectors[i + 1]);
    }
    V v = vectors[0];
    for (; lanes > 1; lanes /= 2)
        v = F(fold)(kind, v, v);
    return v;
}

INLINE V F(center_of)(tn_reduce_kind kind, const tn_reduce_block *block, int64_t row) {
    return F(splat)(kind == TN_REDUCE_SQUARES ? ((const T *)block->center)[row * block->center_step]
                                              : 0);
}

/* The same for rows that fit a vector, in registers, as long as whole vectors from their starts end
 * before the last row does. Returns how many rows it has done. */
INLINE int64_t F(reduce_short_rows)(tn_reduce_kind kind, const tn_reduce_block *block) {
    VI used = FI(numbers)() < (I)block->width;
    int64_t row = 0, end = block->rows - (LANES(T) - block->width + block->step - 1) / block->step;
    for (; row + LANES(T) <= end; row += LANES(T)) {
        V v[LANES(T)];
        UNROLLED for (int i = 0; i < LANES(T); i++) {
            const T *x = (const T *)block->x + (row + i) * block->step;
            V term = F(term)(kind, x, LANES(T), F(center_of)(kind, block, row + i));
            v[i] = F(select)(used, term, F(identity)(kind));
        }
        UNROLLED for (int round = 1; round <= __builtin_ctz(LANES(T)); round++) {
            UNROLLED for (int i = 0; i < LANES(T) >> round; i++) {
                v[i] = F(fold)(kind, v[2 * i], v[2 * i + 1]);
            }
        }
        F(store)((T *)block->y + row, v[0]);
    }
    return row;
}

INLINE void F(reduce_rows)(tn_reduce_kind kind, tn_reduce_block block) {
    const T *x = block.x;
    bool short_rows =
        sizeof(T) > 1 && block.width <= LANES(T) && block.rows > LANES(T) && block.step > 0;
    for (int64_t row = short_rows ? F(reduce_short_rows)(kind, &block) : 0; row < block.rows;
         row += LANES(T)) {
        V vectors[LANES(T) + 1];
        int count = (int)tn_least(block.rows - row, LANES(T)), i = 0;
        do {
            V center = F(center_of)(kind, &block, row + i);
            vectors[i] = F(row_to_vector)(kind, x + (row + i) * block.step, block.width, center);
        } while (++i < count);
        F(store_some)((T *)block.y + row, F(fold_all)(kind, vectors, count), count);
    }
}

/* Reduces `count` columns, from `column` on, of the rows from `row` to before `end`. */
INLINE void F(reduce_strip)(tn_reduce_kind kind, const tn_reduce_block *block, int64_t row,
                            int64_t end, int64_t column, int64_t count) {
    const T *x = (const T *)block->x + column;
    T *y = (T *)block->y + column;
    V identity = F(identity)(kind);
    V center = kind == TN_REDUCE_SQUARES ? F(load_some)((const T *)block->center + column, count)
                                         : identity;
    V total = row > 0 || block->resume ? F(load_some)(y, count) : identity;
    for (; row + BAND <= end; row += BAND) {
        V band = F(term)(kind, x + row * block->step, count, center);
        UNROLLED for (int k = 1; k < BAND; k++) {
            band =
                F(combine)(kind, band, F(term)(kind, x + (row + k) * block->step, count, center));
        }
        total = F(combine)(kind, total, band);
    }
    for (; row < end; row++)
        total = F(combine)(kind, total, F(term)(kind, x + row * block->step, count, center));
    F(store_some)(y, total, count);
}

/* The same, keeping the row of each result. Only a better value replaces an earlier one. */
INLINE void F(search_strip)(tn_reduce_kind kind, const tn_reduce_block *block, int64_t row,
                            int64_t end, int64_t column, int64_t count) {
    const T *x = (const T *)block->x + column;
    T *y = (T *)block->y + column;
    bool resume = row > 0 || block->resume;
    V best = F(load_some)(resume ? y : x, count);
    VI found = FI(splat)(resume ? -1 : 0);
    for (; row < end; row++) {
        V v = F(load_some)(x + row * block->step, count);
        VI keep = (kind == TN_REDUCE_MAX ? v <= best : v >= best) | F(is_nan)(best);
        best = F(select)(keep, best, v);
        found = FI(select)(keep, found, FI(splat)((I)row));
    }
    if (first_true_byte((vbytes)(found >= 0)) == VECTOR_BYTES)
        return;
    F(store_some)(y, best, count);
    int64_t *indices = block->indices + column;
    for (int i = 0; i < count; i++) {
        int64_t old = -(int64_t)(found[i] < 0); /* a branch here would be unpredictable */
        indices[i] = (indices[i] & old) | ((block->first + found[i]) & ~old);
    }
}

/* Whole vectors go a band of rows at a time, which reads memory in a few long streams. */
INLINE void F(reduce_columns)(tn_reduce_kind kind, bool search, tn_reduce_block block) {
    int64_t tail = block.width % LANES(T), whole = block.width - tail;
    for (int64_t batch = 0;;) {
        for (int64_t row = 0; whole && row < block.rows; row += BAND) {
            int64_t end = tn_least(row + BAND, block.rows);
            for (int64_t column = 0; column < whole; column += LANES(T))
                if (search)
                    F(search_strip)(kind, &block, row, end, column, LANES(T));
                else
                    F(reduce_strip)(kind, &block, row, end, column, LANES(T));
        }
        if (tail && search)
            F(search_strip)(kind, &block, 0, block.rows, whole, tail);
        else if (tail)
            F(reduce_strip)(kind, &block, 0, block.rows, whole, tail);
        if (++batch == block.batches)
            return;
        block.x = (const T *)block.x + block.batch_step;
        block.y = (T *)block.y + block.width;
        if (search)
            block.indices += block.width;
        if (kind == TN_REDUCE_SQUARES)
            block.center = (const T *)block.center + block.center_step;
    }
}

/* Finds the first place in each row of the value that `y` holds, which is there. */
static inline __attribute__((unused)) void F(find_in_rows)(const tn_reduce_block *block) {
    for (int64_t row = 0; row < block->rows; row++) {
        const T *x = (const T *)block->x + row * block->step;
        V best = F(splat)(((const T *)block->y)[row]);
        int byte = VECTOR_BYTES;
        int64_t i = -LANES(T);
        while (byte == VECTOR_BYTES && (i += LANES(T)) < block->width) {
            fetch_ahead(x + block->width + i);
            V v = F(load_some)(x + i, block->width - i);
            byte = first_true_byte((vbytes)((v == best) | F(is_nan)(v)));
        }
        /* The row may have lost its value to a write by another thread. */
        block->indices[row] = block->first + tn_least(i + byte / (int)sizeof(T), block->width - 1);
    }
}

#undef F
#undef FI
#undef V
#undef VI
#undef T
#undef I
#undef LOWEST
#undef HIGHEST
