/* Arithmetic on sizes. */
#ifndef TN_CORE_INTEGER_H
#define TN_CORE_INTEGER_H

#include <stdint.h>

static inline int64_t tn_least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

#endif
