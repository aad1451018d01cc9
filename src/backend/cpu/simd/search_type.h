/* Finding the first largest or smallest element of rows and columns. Part of reduce_type.h. */

/* The first byte of `v` that is part of `best`, which is NaN if any lane is; else VECTOR_BYTES. */
INLINE int F(first_match)(V v, V best) {
    return first_true_byte((vbytes)((v == best) | F(is_nan)(v)));
}

/* The first place of `best`. Another thread may have overwritten it: then it is the last place. */
INLINE int64_t F(find)(const T *x, int64_t width, V best) {
    int byte = VECTOR_BYTES;
    int64_t i = -LANES(T);
    while (byte == VECTOR_BYTES && (i += LANES(T)) < width)
        byte = F(first_match)(F(load_some)(x + i, width - i), best);
    return tn_least(i + byte / (int)sizeof(T), width - 1);
}

/* Keeps the best lanes of each stretch of a long row, so that only one stretch is read again. */
INLINE int64_t F(search_long_row)(tn_reduce_kind kind, const T *x, int64_t width, T *y) {
    int64_t stretch = ((width - 1) / (STRETCHES * 8 * LANES(T)) + 1) * 8 * LANES(T), count = 0;
    V bests[STRETCHES], best = F(identity)(kind);
    for (int64_t i = 0; i < width; i += stretch) {
        bests[count] = F(row_to_vector)(kind, x + i, tn_least(stretch, width - i), best);
        best = F(combine)(kind, bests[count++], best);
    }
    best = (V)fold_lanes(FOLDING, (vbytes)best);
    *y = best[0];
    int64_t start = F(find)((const T *)bests, count * LANES(T), best) / LANES(T) * stretch;
    return start + F(find)(x + start, tn_least(stretch, width - start), best);
}

/* Short rows go to `reduce` first. Blocks are small, so they are then still in the cache. */
INLINE void F(search_rows)(tn_reduce_kind kind, tn_reduce_kernel *reduce,
                           const tn_reduce_block *block) {
    bool is_long = block->width > 32 * LANES(T);
    if (!is_long)
        reduce(block);
    const tn_reduce_block b = *block;
    for (int64_t row = 0; row < b.rows; row++) {
        const T *x = (const T *)b.x + row * b.step;
        T *y = (T *)b.y + row;
        b.indices[row] = b.first + (is_long ? F(search_long_row)(kind, x, b.width, y)
                                            : F(find)(x, b.width, F(splat)(*y)));
    }
}

/* The best value so far in each lane, and its row. Rows must fit I, so bytes will not do. */
typedef struct {
    V best;
    VI row;
} F(leaders);

/* Only a better value replaces an earlier one. */
INLINE F(leaders) F(challenge)(tn_reduce_kind kind, F(leaders) l, V v, VI row) {
    VI keep = (kind == TN_REDUCE_MAX ? v <= l.best : v >= l.best) | F(is_nan)(l.best);
    return (F(leaders)){F(combine)(kind, v, l.best), FI(select)(keep, l.row, row)};
}

/* Searches `count` columns, from `column` on, of the rows from `row` to before `end`. */
INLINE void F(search_strip)(tn_reduce_kind kind, const tn_reduce_block *block, int64_t row,
                            int64_t end, int64_t column, int64_t count) {
    const T *x = (const T *)block->x + column;
    T *y = (T *)block->y + column;
    bool resume = row > 0 || block->resume;
    F(leaders) l = {F(load_some)(resume ? y : x, count), FI(splat)(resume ? -1 : 0)};
    for (; row < end; row++)
        l = F(challenge)(kind, l, F(load_some)(x + row * block->step, count), FI(splat)((I)row));
    if (first_true_byte((vbytes)(l.row >= 0)) == VECTOR_BYTES)
        return;
    F(store_some)(y, l.best, count);
    int64_t *indices = block->indices + column;
    for (int i = 0; i < count; i++) {
        int64_t old = -(int64_t)(l.row[i] < 0); /* a branch here would be unpredictable */
        indices[i] = (indices[i] & old) | ((block->first + l.row[i]) & ~old);
    }
}

/* Searches adjacent rows so narrow that a vector holds several, and of which there are that many.
 */
INLINE void F(search_narrow)(tn_reduce_kind kind, const tn_reduce_block *block) {
    const T *x = block->x;
    int64_t width = block->width, together = LANES(T) / width, count = together * width;
    F(leaders) l = {F(load_some)(x, count), FI(splat)(0)};
    for (int64_t next = together; next < block->rows; next += together) {
        int64_t row = tn_least(next, block->rows - together);
        V v = F(load_some)(x + row * width, (block->rows - row) * width);
        l = F(challenge)(kind, l, v, FI(splat)((I)row));
    }
    for (int64_t column = 0; column < width; column++) {
        T *y = (T *)block->y + column;
        V best = F(splat)(block->resume ? *y : l.best[column]);
        for (int64_t lane = column; lane < count; lane += width)
            best = F(combine)(kind, F(splat)(l.best[lane]), best);
        if (block->resume && F(first_match)(F(splat)(*y), best) == 0)
            continue;
        int64_t first = block->rows - 1;
        for (int64_t k = 0, lane = column; k < together; k++, lane += width)
            if (F(first_match)(F(splat)(l.best[lane]), best) == 0)
                first = tn_least(first, l.row[lane] + k);
        *y = best[0];
        block->indices[column] = block->first + first;
    }
}

/* Whole vectors go a band of rows at a time, which reads memory in a few streams. */
INLINE void F(search_wide)(tn_reduce_kind kind, const tn_reduce_block *block) {
    int64_t tail = block->width % LANES(T), whole = block->width - tail;
    for (int64_t row = 0; whole && row < block->rows; row += BAND)
        for (int64_t column = 0; column < whole; column += LANES(T))
            F(search_strip)(kind, block, row, tn_least(row + BAND, block->rows), column, LANES(T));
    if (tail)
        F(search_strip)(kind, block, 0, block->rows, whole, tail);
}

INLINE void F(search_columns)(tn_reduce_kind kind, tn_reduce_block block) {
    bool narrow = 2 * block.width <= LANES(T) && block.step == block.width && block.rows >= 64;
    for (int64_t batch = 0;;) {
        if (narrow)
            F(search_narrow)(kind, &block);
        else
            F(search_wide)(kind, &block);
        if (++batch == block.batches)
            return;
        block.x = (const T *)block.x + block.batch_step;
        block.y = (T *)block.y + block.width;
        block.indices += block.width;
    }
}
