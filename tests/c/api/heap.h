/* Failures of the C heap, which reach the C library, Jansson, libzip and zlib as well as Tenon. */
#ifndef TN_TESTS_HEAP_H
#define TN_TESTS_HEAP_H

#include <stdbool.h>

/* tn_fail_allocation for this thread's calls of malloc and its relatives. With `lasting`, all the
 * later ones fail too. */
long fail_heap(long n, bool lasting);

#endif
