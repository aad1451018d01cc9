/* SCATTER where no two threads meet. Nest 0 has a thread for each position, and each takes the
 * turns of nest 1, whose writes may collide, in order. */
#include "lookup.cl"

GENERIC_KERNEL scatter(BUFFER(table), BUFFER(index), BUFFER(values), BUFFER(fault),
                       VALUES(lookup_job, given)) {
    AWAIT_EARLIER_KERNELS();
    const lookup_job *job = &given;
    if (GRID_THREAD >= job->count || !may_write(ADDRESS(fault), job->guard))
        return;
    sindex own[OPERANDS], at[OPERANDS];
    WALK(0, GRID_THREAD, own);
    for (i64 turn = 0; turn < job->turns; turn++) {
        WALK(1, turn, at);
        i64 chosen =
            load_integer(ADDRESS(index) + own[LOOKUP_INDEX] + at[LOOKUP_INDEX], INDEX_DTYPE);
        word x = load_word(ADDRESS(values) + own[LOOKUP_VALUES] + at[LOOKUP_VALUES], WORD_SIZE);
        i64 place = place_on(&job->axis, chosen, INDEX_DTYPE, ADDRESS(fault));
        if (place < 0)
            continue;
        GLOBAL char *element = ADDRESS(table) + own[LOOKUP_TABLE] + place * job->axis.step;
        if (ADDS || KEEPS_LARGER)
            x.low = combined(load_bits(element, WORD_SIZE), x.low, DTYPE, ADDS, KEEPS_LARGER);
        store_word(element, WORD_SIZE, x);
    }
}
