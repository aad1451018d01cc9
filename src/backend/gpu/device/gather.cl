/* GATHER, in words of WORD_SIZE bytes. A thread has several loads under way at once. */
#include "lookup.cl"

GENERIC_KERNEL gather(BUFFER(table), BUFFER(index), BUFFER(values), BUFFER(fault),
                      VALUES(lookup_job, given)) {
    AWAIT_EARLIER_KERNELS();
    const lookup_job *job = &given;
    i64 first = (i64)GROUP_X * (GROUP_SIZE * LOOKUP_ITEMS) + THREAD, indices[LOOKUP_ITEMS];
    sindex at[LOOKUP_ITEMS][OPERANDS];
    word words[LOOKUP_ITEMS];
    EACH(i, LOOKUP_ITEMS) {
        WALK(0, LESSER(first + i * GROUP_SIZE, job->count - 1), at[i]);
        indices[i] = load_integer(ADDRESS(index) + at[i][LOOKUP_INDEX], INDEX_DTYPE);
    }
    EACH(i, LOOKUP_ITEMS) {
        indices[i] = place_on(&job->axis, indices[i], INDEX_DTYPE, ADDRESS(fault));
    }
    EACH(i, LOOKUP_ITEMS) {
        words[i].low = words[i].high = 0;
        if (indices[i] >= 0)
            words[i] = load_word(ADDRESS(table) + at[i][LOOKUP_TABLE] + indices[i] * job->axis.step,
                                 WORD_SIZE);
    }
    EACH(i, LOOKUP_ITEMS) {
        if (first + i * GROUP_SIZE < job->count)
            store_word(ADDRESS(values) + at[i][LOOKUP_VALUES], WORD_SIZE, words[i]);
    }
}
