/* What the passes of a merge sort share. An entry is a value's order and its place in the line, so
 * no two are equal, and the order of entries is the stable one. A tile is in shared memory. */
#include "generic.cl"

#if LONG_ENTRIES
typedef struct ALIGNED(16) {
    u64 order, place;
} entry;

INLINE entry entry_of(u64 order, u64 place) {
    entry e = {order, place};
    return e;
}

INLINE i64 place_of(entry e) {
    return (i64)e.place;
}

INLINE bool precedes(entry a, entry b) {
    return a.order < b.order || (a.order == b.order && a.place < b.place);
}

INLINE entry either(bool first, entry a, entry b) {
    return entry_of(first ? a.order : b.order, first ? a.place : b.place);
}
#else
typedef u64 entry;

INLINE entry entry_of(u64 order, u64 place) {
    return order << 32 | (u32)place;
}

INLINE i64 place_of(entry e) {
    return (u32)e;
}

INLINE bool precedes(entry a, entry b) {
    return a < b;
}

INLINE entry either(bool first, entry a, entry b) {
    return first ? a : b;
}
#endif

#define LAST_ENTRY entry_of(~(u64)0, ~(u64)0)
#define TILE (GROUP_SIZE * ITEMS)
/* The gaps keep the threads' own items in different banks. */
#define SLOT(i) ((i) + (int)((u32)(i) / (128 / (int)sizeof(entry))))
#define TILE_ROOM (TILE + TILE / (128 / (int)sizeof(entry)) + 2)

/* Gives the ITEMS from `skipped` on of the merge of the tile's runs at `a` and `b`. */
INLINE void merge_items(LOCAL const entry *tile, int a, int a_count, int b, int b_count,
                        int skipped, entry *items) {
    int low = GREATER(skipped - b_count, 0), high = LESSER(skipped, a_count);
    while (low < high) {
        int middle = (low + high) >> 1;
        if (precedes(tile[SLOT(a + middle)], tile[SLOT(b + skipped - 1 - middle)]))
            low = middle + 1;
        else
            high = middle;
    }
    int a_end = a + a_count, b_end = b + b_count;
    a += low;
    b += skipped - low;
    entry x = a < a_end ? tile[SLOT(a)] : LAST_ENTRY, y = b < b_end ? tile[SLOT(b)] : LAST_ENTRY;
    EACH(i, ITEMS) {
        bool from_a = precedes(x, y);
        items[i] = either(from_a, x, y);
        a += from_a;
        b += !from_a;
        int at = from_a ? a : b;
        entry next = at < (from_a ? a_end : b_end) ? tile[SLOT(at)] : LAST_ENTRY;
        x = either(from_a, next, x);
        y = either(from_a, y, next);
    }
}

INLINE void put_items(LOCAL entry *tile, const entry *items) {
    EACH(i, ITEMS) {
        tile[SLOT(THREAD * ITEMS + i)] = items[i];
    }
}

/* Writes an entry at a position of its line: for the next pass, or else as the results. */
INLINE void give(const sort_job *job, GLOBAL const char *x, GLOBAL char *to, GLOBAL char *indices,
                 i64 line, i64 position, entry e) {
    if (!GIVES_VALUES && !GIVES_INDICES) {
        ((GLOBAL entry *)to)[line * job->new_length + position] = e;
        return;
    }
    position -= job->first;
    if (position < 0)
        return;
    sindex at[OPERANDS];
    WALK(0, line, at);
    if (GIVES_INDICES)
        STORE(i64, indices + at[SORT_INDICES] + position * job->steps[SORT_INDICES], place_of(e));
    if (GIVES_VALUES)
        store_bits(to + at[SORT_VALUES] + position * job->steps[SORT_VALUES], size_of(DTYPE),
                   load_bits(x + at[SORT_X] + place_of(e) * job->steps[SORT_X], size_of(DTYPE)));
}

#define SORT_PARAMETERS \
    BUFFER(x), BUFFER(from), BUFFER(to), BUFFER(indices), VALUES(sort_job, given)
