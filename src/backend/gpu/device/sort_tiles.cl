/* Sorts each span of a tile: one piece of a long line, or several short lines. The span is a power
 * of two. It takes the values themselves, or with FROM_ENTRIES what an earlier pass kept. */
#include "sorting.cl"

/* A bitonic network. */
INLINE void sort_items(entry *items) {
    UNROLL for (int size = 2; size <= ITEMS; size *= 2) {
        UNROLL for (int gap = size / 2; gap > 0; gap /= 2) {
            EACH(i, ITEMS) {
                int other = gap == size / 2 ? i ^ (size - 1) : i ^ gap;
                if (other > i) {
                    entry a = items[i], b = items[other];
                    items[i] = either(precedes(a, b), a, b);
                    items[other] = either(precedes(a, b), b, a);
                }
            }
        }
    }
}

INLINE entry take(const sort_job *job, GLOBAL const char *x, GLOBAL const char *from, i64 line,
                  i64 place) {
    if (FROM_ENTRIES)
        return ((GLOBAL const entry *)from)[line * job->length + place];
    sindex at[OPERANDS];
    WALK(0, line, at);
    u64 order = load_order(x + at[SORT_X] + place * job->steps[SORT_X], DTYPE);
    return entry_of(DESCENDING ? ~order : order, place);
}

GENERIC_KERNEL sort_tiles(SORT_PARAMETERS) {
    AWAIT_EARLIER_KERNELS();
    const sort_job *job = &given;
    SHARED entry room[TILE_ROOM];
    LOCAL entry *tile = SHARING(entry, room);
    int span = (int)job->span, kept = (int)job->kept, bits = 31 - leading_zeros_u32(span);
    i64 first_line = (i64)(GROUP_X / (u32)job->runs) * (TILE >> bits);
    i64 run = GROUP_X % (u32)job->runs, start = run * span;
    entry items[ITEMS];
    EACH(i, ITEMS) {
        int e = THREAD + i * GROUP_SIZE;
        i64 line = first_line + (e >> bits), place = start + (e & (span - 1));
        entry found = take(job, ADDRESS(x), ADDRESS(from), LESSER(line, job->lines - 1),
                           LESSER(place, job->length - 1));
        tile[SLOT(e)] = either(place < job->length, found, LAST_ENTRY);
    }
    BARRIER();
    EACH(i, ITEMS) {
        items[i] = tile[SLOT(THREAD * ITEMS + i)];
    }
    sort_items(items);
    put_items(tile, items);
    BARRIER();
    for (int width = ITEMS; width < span; width *= 2) {
        /* Only what may be kept is merged, by the first threads, so that whole warps can rest. */
        int count = LESSER(width, kept);
        int share_bits = 32 - leading_zeros_u32((LESSER(2 * width, kept) - 1) / ITEMS);
        int a = (THREAD >> share_bits) * 2 * width;
        int skipped = (THREAD & ((1 << share_bits) - 1)) * ITEMS;
        bool merges = a < TILE && skipped < kept;
        if (merges)
            merge_items(tile, a, count, a + width, count, skipped, items);
        BARRIER();
        if (merges) {
            EACH(i, ITEMS) {
                tile[SLOT(a + skipped + i)] = items[i];
            }
        }
        BARRIER();
    }
    OVERLAPPED for (int e = THREAD; e < TILE; e += GROUP_SIZE) {
        i64 line = first_line + (e >> bits);
        int position = e & (span - 1);
        if (line < job->lines && position < kept && start + position < job->length)
            give(job, ADDRESS(x), ADDRESS(to), ADDRESS(indices), line, run * kept + position,
                 tile[SLOT(e)]);
    }
}
