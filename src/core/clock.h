/* The clock that waits and profiles are measured by. */
#ifndef TN_CORE_CLOCK_H
#define TN_CORE_CLOCK_H

#include <stdint.h>
#include <time.h>

/* In nanoseconds. It never goes back. */
static inline int64_t tn_clock(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

#endif
