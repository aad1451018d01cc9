/* Binary search for one element type. The includer defines T, and I, the signed integer type of its
 * size. */
#define F(name) TN_PASTE(name, T)
#define FI(name) TN_PASTE(name, I)
#define V VECTOR_OF(T)
#define VI VECTOR_OF(I)

INLINE VI F(precedes)(V a, V b) {
    V same = a;
    return ~(a >= b) & (a == same);
}

/* A row of up to two vectors is held in them, where one instruction picks from both. */
INLINE V F(entries_at)(const T *row, const VI *held, VI places) {
    return (V)(held ? FI(shuffle)(held[0], held[1], places) : FI(gather)(row, places));
}

/* Places up to `vectors` vectors of values, which descend together to hide the cache misses. */
INLINE void F(descend)(int64_t *places, const T *values, int64_t count, int vectors, const T *row,
                       const VI *held, int64_t length, bool right) {
    V sought[TOGETHER];
    VI at[TOGETHER];
    UNROLLED for (int k = 0; k < vectors; k++) {
        sought[k] = F(load_some)(values + k * LANES(T), vectors > 1 ? LANES(T) : count);
        at[k] = FI(splat)(0);
    }
    for (int64_t skip; length > 0; length -= skip) {
        skip = length == 1 ? 1 : length / 2;
        UNROLLED for (int k = 0; k < vectors; k++) {
            V entries = F(entries_at)(row, held, at[k] + (I)(skip - 1));
            VI passed = right ? ~F(precedes)(sought[k], entries) : F(precedes)(entries, sought[k]);
            at[k] += passed & (I)skip;
        }
    }
    I found[TOGETHER * LANES(T)];
    UNROLLED for (int k = 0; k < vectors; k++) {
        FI(store)(found + k * LANES(T), at[k]);
    }
    for (int64_t i = 0; i < (vectors > 1 ? vectors * LANES(T) : tn_least(count, LANES(T))); i++)
        places[i] = found[i];
}

INLINE void F(place_all)(int64_t *places, const T *values, int64_t count, const T *row,
                         const VI *held, int64_t length, bool right) {
    int64_t i = 0;
    for (; i + TOGETHER * LANES(T) <= count; i += TOGETHER * LANES(T))
        F(descend)(places + i, values + i, count - i, TOGETHER, row, held, length, right);
    for (; i < count; i += LANES(T))
        F(descend)(places + i, values + i, count - i, 1, row, held, length, right);
}

static void F(search)(int64_t *places, const void *values, int64_t count, const void *row,
                      int64_t length, bool right) {
    if (VECTOR_BYTES < 64 || length > 2 * LANES(T) || length == 0) {
        F(place_all)(places, values, count, row, NULL, length, right);
        return;
    }
    int64_t first = tn_least(length, LANES(T));
    VI held[] = {FI(load_part)(row, first), FI(load_part)((const T *)row + first, length - first)};
    F(place_all)(places, values, count, row, held, length, right);
}

#undef F
#undef FI
#undef V
#undef VI
#undef T
#undef I
