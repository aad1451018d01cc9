/* Checks indices. If there is a KEY_SIZE it turns them into keys, or adds them to those there. */
#include "lookup.cl"

GENERIC_KERNEL locate(BUFFER(index), BUFFER(keys), BUFFER(fault), VALUES(locate_job, given)) {
    AWAIT_EARLIER_KERNELS();
    const locate_job *job = &given;
    if (GRID_THREAD >= job->count)
        return;
    sindex at[OPERANDS];
    WALK(0, GRID_THREAD, at);
    i64 chosen = load_integer(ADDRESS(index) + at[LOOKUP_INDEX], INDEX_DTYPE);
    i64 place = place_on(&job->axis, chosen, INDEX_DTYPE, ADDRESS(fault));
    if (!KEY_SIZE)
        return;
    GLOBAL char *key = ADDRESS(keys) + GRID_THREAD * KEY_SIZE;
    i64 old = ADDS ? (i64)load_bits(key, KEY_SIZE) : 0;
    store_bits(key, KEY_SIZE,
               place < 0 || old < 0 ? job->bad_key : old + place * job->factor + job->shift);
}
