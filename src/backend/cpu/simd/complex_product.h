/* Products of complex rows and columns, whose parts alternate in a vector. The includer defines T,
 * the type of a part, and I, the signed integer type of its size. */
#define F(name) TN_PASTE(name, T)
#define FI(name) TN_PASTE(name, I)
#define V VECTOR_OF(T)
#define VI VECTOR_OF(I)

/* Lane i of the result is lane from[i] of `v`. */
INLINE V F(permute)(V v, VI from) {
    return (V)FI(shuffle)((VI)v, (VI)v, from);
}

INLINE V F(complex_times)(V a, V b) {
    VI lane = FI(numbers)(), is_real = (lane & 1) == 0;
    V crossed = F(permute)(a, lane | 1) * F(permute)(b, lane ^ 1);
    return F(permute)(a, lane & ~1) * b + F(select)(is_real, -crossed, crossed);
}

INLINE V F(complex_ones)(void) {
    return F(select)((FI(numbers)() & 1) == 0, F(splat)(1), F(splat)(0));
}

/* The product of `count` parts, in the first two lanes: of none, or at least four whole vectors. */
INLINE V F(complex_row)(const T *x, int64_t count) {
    V total = F(complex_ones)();
    int64_t i = 0;
    if (count >= 4 * LANES(T)) {
        V totals[4] = {total, total, total, total};
        for (; i + 4 * LANES(T) <= count; i += 4 * LANES(T))
            UNROLLED for (int k = 0; k < 4; k++) {
                totals[k] = F(complex_times)(F(load)(x + i + k * LANES(T)), totals[k]);
            }
        total = F(complex_times)(F(complex_times)(totals[0], totals[1]),
                                 F(complex_times)(totals[2], totals[3]));
        for (; i + LANES(T) <= count; i += LANES(T))
            total = F(complex_times)(F(load)(x + i), total);
        UNROLLED for (int apart = 2; apart < LANES(T); apart *= 2) {
            total = F(complex_times)(total, F(permute)(total, FI(numbers)() ^ apart));
        }
    }
    return total;
}

static void F(complex_rows)(const tn_reduce_block *block) {
    int64_t count = 2 * block->width, done = count < 4 * LANES(T) ? 0 : count & -LANES(T);
    for (int64_t row = 0; row < block->rows; row++) {
        const T *x = (const T *)block->x + 2 * row * block->step;
        V total = F(complex_row)(x, done);
        T real = total[0], imag = total[1], *y = (T *)block->y + 2 * row;
        for (int64_t i = done; i < count; i += 2) {
            T old = real;
            real = old * x[i] - imag * x[i + 1];
            imag = old * x[i + 1] + imag * x[i];
        }
        y[0] = real;
        y[1] = imag;
    }
}

static void F(complex_columns)(const tn_reduce_block *block) {
    const tn_reduce_block b = *block;
    for (int64_t batch = 0, count = 2 * b.width; batch < b.batches; batch++) {
        const T *x = (const T *)b.x + 2 * batch * b.batch_step;
        T *y = (T *)b.y + batch * count;
        for (int64_t band = 0; band < b.rows; band += BAND)
            for (int64_t i = 0; i < count; i += LANES(T)) {
                V total = band || b.resume ? F(load_some)(y + i, count - i) : F(complex_ones)();
                for (int64_t row = band; row < tn_least(band + BAND, b.rows); row++)
                    total =
                        F(complex_times)(F(load_some)(x + 2 * row * b.step + i, count - i), total);
                F(store_some)(y + i, total, count - i);
            }
    }
}

#undef F
#undef FI
#undef V
#undef VI
#undef T
#undef I
