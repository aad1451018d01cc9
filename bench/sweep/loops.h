/* How the sweep times an op from C. The objects of the Python binding are linked a second time,
 * with each of their calls to a public op sent through a wrapper that wrappers.py writes. So Python
 * only prepares the arguments, and the clock runs around a C loop. */
#ifndef SWEEP_LOOPS_H
#define SWEEP_LOOPS_H

#include "../clock.h"

#include <tenon/tenon.h>

/* worker.py sets and reads these. With no repeats, a wrapper only passes its call on. */
__attribute__((visibility("default"))) int64_t sweep_repeats;
__attribute__((visibility("default"))) double sweep_seconds;

/* Each call has a scope that frees its results, but for the last, whose results Python gets. */
#define TIMED(type, name, parameters, arguments)               \
    type __wrap_##name parameters;                             \
    type __wrap_##name parameters {                            \
        if (!sweep_repeats)                                    \
            return name arguments;                             \
        double began = seconds_now();                          \
        for (int64_t done = 1; done < sweep_repeats; done++) { \
            tn_scope_begin();                                  \
            (void)name arguments;                              \
            if (tn_scope_end())                                \
                break;                                         \
        }                                                      \
        type returned = name arguments;                        \
        sweep_seconds += seconds_now() - began;                \
        return returned;                                       \
    }

#endif
