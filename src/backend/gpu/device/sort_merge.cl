/* Merges pairs of sorted runs. A group finds the entries that belong in its tile of the result, and
 * merges those in shared memory. */
#include "sorting.cl"

enum { PROBES = 32 };

/* Whether the first `total` entries of the merge include the first `count` of `a`. */
INLINE bool includes(GLOBAL const entry *a, i64 a_count, i64 b_count, i64 total, i64 count) {
    if (count > LESSER(total, a_count))
        return false;
    return total - count >= b_count || precedes(a[count - 1], a[a_count + total - count]);
}

GENERIC_KERNEL sort_merge(SORT_PARAMETERS) {
    AWAIT_EARLIER_KERNELS();
    const sort_job *job = &given;
    SHARED entry room[TILE_ROOM];
    LOCAL entry *tile = SHARING(entry, room);
    SHARED i64 taken[2]; /* from the first run, before this tile and before the next */
    u32 tiles = (u32)((job->kept + TILE - 1) / TILE), pair = GROUP_X / tiles;
    i64 line = pair / (u32)job->runs, run = pair % (u32)job->runs;
    i64 both = LESSER(job->length - run * job->span, job->span), size = LESSER(both, job->kept);
    i64 a_count = LESSER(both, job->span / 2);
    i64 begin = LESSER((i64)(GROUP_X % tiles) * TILE, size), end = LESSER(begin + TILE, size);
    GLOBAL const entry *a = (GLOBAL entry *)ADDRESS(from) + line * job->length + run * job->span;

    int side = THREAD / PROBES;
    i64 step = 1, total = side ? end : begin;
    while (step * PROBES < job->span / 2)
        step *= PROBES;
    if (THREAD < 2)
        taken[THREAD] = 0;
    BARRIER();
    do {
        i64 count = taken[side & 1] + (THREAD % PROBES + 1) * step;
        bool is_last = side < 2 && (includes(a, a_count, both - a_count, total, count) &
                                    !includes(a, a_count, both - a_count, total, count + step));
        BARRIER();
        if (is_last)
            taken[side] = count;
        BARRIER();
    } while (step /= PROBES);

    int count = (int)(end - begin), from_a = (int)(taken[1] - taken[0]);
    i64 a_start = taken[0], b_start = a_count + begin - a_start - from_a;
    entry items[ITEMS];
    EACH(i, ITEMS) {
        int e = THREAD + i * GROUP_SIZE;
        items[i] = e < count ? a[e + (e < from_a ? a_start : b_start)] : LAST_ENTRY;
    }
    EACH(i, ITEMS) {
        tile[SLOT(THREAD + i * GROUP_SIZE)] = items[i];
    }
    BARRIER();
    merge_items(tile, 0, from_a, from_a, count - from_a, LESSER(THREAD * ITEMS, count), items);
    BARRIER();
    put_items(tile, items);
    BARRIER();
    OVERLAPPED for (int e = THREAD; e < count; e += GROUP_SIZE) {
        give(job, ADDRESS(x), ADDRESS(to), ADDRESS(indices), line, run * job->kept + begin + e,
             tile[SLOT(e)]);
    }
}
