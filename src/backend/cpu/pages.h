/* Zeroing a huge block without making the system back it with memory. */
#ifndef TN_BACKEND_CPU_PAGES_H
#define TN_BACKEND_CPU_PAGES_H

#include <stdbool.h>
#include <stddef.h>

/* Smaller blocks are not worth asking about. */
#define TN_HUGE_BLOCK ((size_t)64 << 20)

/* Zeroes at least TN_HUGE_BLOCK bytes from tn_block_alloc, if most of their pages are untouched,
 * and leaves them so. Otherwise it gives false: writing is then faster than faulting in again. */
bool tn_zero_untouched(char *block, size_t bytes);

#endif
