/* The thread pool. */
#ifndef TN_BACKEND_CPU_THREADS_H
#define TN_BACKEND_CPU_THREADS_H

#include "core/memory.h"

#include <tenon/runtime.h>

/* Does the items from `begin` to before `end`. `part` is below the region's number of parts, and no
 * two calls share one, so it can pick work space. It must not raise: errors are per thread. */
typedef void tn_part_fn(void *context, int64_t begin, int64_t end, int part);

/* How many parts are worth making of `items` items that take about `nanoseconds` in all on one
 * thread: from 1 to the thread count. It depends on nothing else, so that runs repeat. */
int tn_parts(int64_t items, double nanoseconds);

/* Cuts `items` into `parts` even, consecutive runs and calls `run` on each. Part 0 is the caller's,
 * and part i goes to the same thread each time, which keeps its data in that core's cache. If the
 * pool is busy, or this is inside a part, the caller runs the same parts one after another. */
void tn_parallel(int parts, int64_t items, tn_part_fn *run, void *context);

/* The thread count, or the number of usable cores if that is less. */
int tn_threads_at_once(void);

/* Rounds bytes up to cache lines, so that pieces of work space are aligned and share none. */
static inline int64_t tn_whole_lines(int64_t bytes) {
    return (bytes + TN_ALIGNMENT - 1) & -TN_ALIGNMENT;
}

/* While this is on, tn_parts gives this thread 1: it is doing one part of a larger job. */
void tn_keep_to_one_thread(bool on);

#endif
