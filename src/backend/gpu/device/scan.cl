/* SCAN. A group takes a chunk of some lines through shared memory, a tile at a time, with a team of
 * threads for each line. Threads next to each other move elements ACROSS the lines, or along them.
 *
 * Where lines have several chunks, a first pass (TOTALS) only sums each, and once those sums have
 * been scanned the second starts from them. */
#include "number.cl"

#define TILE (GROUP_SIZE * ITEMS)
/* The gaps keep both the threads' own items and the lines in different banks. */
#define SLOT(line, i) (((line) << bits) * (ITEMS + 1) + (i) + (int)((u32)(i) / ITEMS) + (line))

#define LINE_OF(e) (ACROSS ? (e) & (lines - 1) : (int)((u32)(e) / ITEMS) >> bits)
#define PLACE_OF(e) (ACROSS ? (int)((u32)(e) / (u32)lines) : (e) & (span - 1))

/* Products and recurrences go strictly in order, as on the CPU, so that a product that has met a
 * zero never overflows. `z` is the factor of `start`. */
INLINE number recur(const scan_job *job, LOCAL number *tile, int line, i64 start, int count,
                    GLOBAL const char *z, number last) {
    int bits = (int)TEAM_BITS;
    for (int first = 0; first < count; first += ITEMS) {
        LOCAL number *at = tile + SLOT(line, first);
        number x[ITEMS], factors[ITEMS];
        EACH(i, ITEMS) {
            x[i] = at[i];
            i64 place = LESSER(first + i, count - 1);
            factors[i] = AFFINE ? load_number(z + place * job->steps[SCAN_Z], X_DTYPE) : x[i];
        }
        EACH(i, ITEMS) {
            number product = times(factors[i], last);
            last = i == 0 && start + first == 0 ? x[i] : AFFINE ? plus(x[i], product) : product;
            at[i] = last;
        }
    }
    return last;
}

GENERIC_KERNEL scan(BUFFER(y), BUFFER(x), BUFFER(z), BUFFER(totals), VALUES(scan_job, given)) {
    AWAIT_EARLIER_KERNELS();
    const scan_job *job = &given;
    SHARED number room[TILE + 2 * GROUP_SIZE], sums[GROUP_SIZE], stretches[GROUP_SIZE / 16];
    LOCAL number *tile = SHARING(number, room);
    int bits = (int)TEAM_BITS, team = 1 << bits, span = team * ITEMS;
    int lines = GROUP_SIZE >> bits, line = THREAD >> bits, member = THREAD & (team - 1);
    i64 first_line = (i64)(GROUP_X / (u32)job->chunks) * lines, chunk = GROUP_X % (u32)job->chunks;
    i64 own_line = LESSER(first_line + line, job->lines - 1);
    i64 end = LESSER((chunk + 1) * job->chunk, job->length);
    GLOBAL number *total = (GLOBAL number *)ADDRESS(totals) + own_line * job->chunks + chunk;
    number carry = NEGATIVE_ZERO;
    if (!TOTALS && chunk > 0)
        carry = total[-1];
    sindex at[OPERANDS];

    i64 start = chunk * job->chunk;
    do {
        int count = (int)LESSER(end - start, span);
        number items[ITEMS];
        EACH(i, ITEMS) {
            int e = THREAD + i * GROUP_SIZE, place = PLACE_OF(e);
            WALK(0, LESSER(first_line + LINE_OF(e), job->lines - 1), at);
            i64 offset = at[SCAN_X] + (start + LESSER(place, count - 1)) * job->steps[SCAN_X];
            number value = load_number(ADDRESS(x) + offset, X_DTYPE);
            tile[SLOT(LINE_OF(e), place)] = place < count ? value : NEGATIVE_ZERO;
        }
        BARRIER();
        LOCAL number *own = tile + SLOT(line, member * ITEMS);
        if (SUMS) {
            EACH(i, ITEMS) {
                items[i] = i ? plus(items[i - 1], own[i]) : own[i];
            }
            sums[THREAD] = items[ITEMS - 1];
        } else if (member == 0) {
            WALK(0, own_line, at);
            carry = recur(job, tile, line, start, count,
                          ADDRESS(z) + at[SCAN_Z] + start * job->steps[SCAN_Z], carry);
        }
        BARRIER();
        /* The threads' sums are scanned in stretches of 16, and each thread adds up the stretches.
         */
        int stretch = LESSER(team, 16), first_stretch = (THREAD - member) / 16;
        if (SUMS && THREAD < GROUP_SIZE / stretch) {
            number sum = NEGATIVE_ZERO;
            OVERLAPPED for (int i = THREAD * stretch; i < (THREAD + 1) * stretch; i++) {
                sums[i] = sum = plus(sum, sums[i]);
            }
            if (team >= 16)
                stretches[THREAD] = sum;
        }
        BARRIER();
        if (SUMS) {
            number before = carry;
            for (int i = 0; i < team / 16; i++) {
                if (i == member / 16)
                    before = carry;
                carry = plus(carry, stretches[first_stretch + i]);
            }
            if (team < 16)
                carry = plus(carry, sums[THREAD - member + team - 1]);
            if (member % 16)
                before = plus(before, sums[THREAD - 1]);
            EACH(i, ITEMS) {
                own[i] = plus(before, items[i]);
            }
        }
        BARRIER();
        EACH(i, ITEMS) {
            int e = THREAD + i * GROUP_SIZE, place = PLACE_OF(e);
            WALK(0, LESSER(first_line + LINE_OF(e), job->lines - 1), at);
            if (!TOTALS && place < count && first_line + LINE_OF(e) < job->lines)
                store_number(ADDRESS(y) + at[SCAN_Y] + (start + place) * job->steps[SCAN_Y],
                             Y_DTYPE, tile[SLOT(LINE_OF(e), place)]);
        }
        BARRIER();
    } while ((start += span) < end);
    if (TOTALS && member == 0 && first_line + line < job->lines)
        *total = carry;
}
