/* Collecting the times of launches. io/profile.c reports them. */
#ifndef TN_GRAPH_PROFILE_H
#define TN_GRAPH_PROFILE_H

#include "backend/gpu/timing.h"
#include "core/clock.h"
#include "kernel/backend.h"

#include <tenon/profile.h>

typedef struct {
    tn_span span;
    int thread; /* on the CPU */
    int beside; /* how many threads were running such launches at once */
} tn_event;

struct tn_profile {
    tn_object object;
    tn_event *events;
    size_t count, capacity, dropped;
    int64_t start, end; /* the end is 0 while it runs */
};

extern _Atomic(tn_profile *) tn_running_profile;

/* The time now if a profile is running, else 0. */
static inline int64_t tn_event_start(void) {
    return atomic_load_explicit(&tn_running_profile, memory_order_relaxed) ? tn_clock() : 0;
}

/* Adds the launch that began at `start`, which is not 0. It never raises. */
void tn_event_end(int64_t start, const char *op, tn_primitive primitive, tn_ints shape, int beside);

#endif
