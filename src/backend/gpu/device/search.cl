/* SEARCH: a thread bisects a dense row for each value. */
#include "generic.cl"

GENERIC_KERNEL search(BUFFER(rows), BUFFER(values), BUFFER(places), VALUES(search_job, given)) {
    AWAIT_EARLIER_KERNELS();
    const search_job *job = &given;
    if (GRID_THREAD >= job->count)
        return;
    int size = size_of(DTYPE);
    GLOBAL const char *row = ADDRESS(rows) + GRID_THREAD / job->values_per_row * job->length * size;
    u64 sought = load_order(ADDRESS(values) + GRID_THREAD * size, DTYPE);
    sindex place = 0;
    for (sindex length = (sindex)job->length, skip; length > 0; length -= skip) {
        skip = length == 1 ? 1 : length >> 1;
        u64 order = load_order(row + (i64)(place + skip - 1) * size, DTYPE);
        place += (RIGHT ? order <= sought : order < sought) ? skip : 0;
    }
    ((GLOBAL i64 *)ADDRESS(places))[GRID_THREAD] = place;
}
