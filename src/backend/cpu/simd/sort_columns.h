/* Sorting the columns of a tile, a vector of them at a time. Keys only ever meet those of the same
 * lane, so nothing is shuffled. Part of sort_type.h. */

/* A vector of columns. `places` has each key's first row, or is NULL. */
typedef struct {
    T *keys, *places;
    int64_t pitch;
} F(columns);

/* Puts rows `i` and `j` in order. Their places decide ties, which makes the sort stable. */
INLINE void F(order_rows)(F(columns) c, bool placed, int64_t i, int64_t j) {
    V a = F(load)(c.keys + i * c.pitch), b = F(load)(c.keys + j * c.pitch);
    F(store)(c.keys + i * c.pitch, F(lower)(a, b));
    F(store)(c.keys + j * c.pitch, F(higher)(a, b));
    if (!placed)
        return;
    V p = F(load)(c.places + i * c.pitch), q = F(load)(c.places + j * c.pitch);
    V swap = ((a > b) | ((a == b) & (p > q))) & (p ^ q);
    F(store)(c.places + i * c.pitch, p ^ swap);
    F(store)(c.places + j * c.pitch, q ^ swap);
}

/* Batcher's merge exchange, which takes any length. Each round pairs the rows whose number has
 * `side` in the place of `bit` with those `distance` further on. */
INLINE void F(merge_exchange)(F(columns) c, bool placed, int64_t length) {
    int64_t top = length > 1 ? INT64_C(1) << (63 - __builtin_clzll((uint64_t)length - 1)) : 0;
    for (int64_t bit = top; bit > 0; bit /= 2)
        for (int64_t reach = 2 * top; reach > bit; reach /= 2) {
            int64_t side = reach > top ? 0 : bit, distance = side ? reach - bit : bit;
            for (int64_t pair = 0, i; (i = pair + (pair & -bit) + side) + distance < length; pair++)
                F(order_rows)(c, placed, i, i + distance);
        }
}

/* Lets row number `row` into the sorted first `wanted` rows, which come from earlier ones. */
INLINE void F(insert_row)(F(columns) c, int64_t row, int64_t wanted) {
    V entrant = F(load)(c.keys + row * c.pitch), key = entrant, place = F(splat)((T)row);
    if (wanted > 4 && !ANY_LANE(entrant < F(load)(c.keys + (wanted - 1) * c.pitch)))
        return;
    for (int64_t at = 0; at < wanted * c.pitch; at += c.pitch) {
        V old_key = F(load)(c.keys + at), old_place = F(load)(c.places + at);
        V swap = (entrant < old_key) & (place ^ old_place);
        F(store)(c.keys + at, F(lower)(key, old_key));
        F(store)(c.places + at, old_place ^ swap);
        key = F(higher)(key, old_key);
        place ^= swap;
    }
}

static void F(sort_columns)(void *keys, void *places, int64_t length, int64_t width,
                            int64_t wanted) {
    int64_t sorted = wanted <= TN_MOST_INSERTED ? wanted : length;
    for (int64_t column = 0; column < width; column += LANES(T)) {
        F(columns) c = {(T *)keys + column, places ? (T *)places + column : NULL, width};
        if (!places) {
            F(merge_exchange)(c, false, length);
            continue;
        }
        for (int64_t row = 0; row < sorted; row++)
            F(store)(c.places + row * width, F(splat)((T)row));
        F(merge_exchange)(c, true, sorted);
        for (int64_t row = sorted; row < length; row++)
            F(insert_row)(c, row, sorted);
    }
}
