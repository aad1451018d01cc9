/* Large blocks are private anonymous mappings, in which a page that is given back reads as 0. */
#include "backend/cpu/pages.h"

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20, PROBES = 16 };

static bool is_mostly_untouched(char *start, size_t huge_pages) {
    int touched = 0;
    for (size_t i = 0; i < PROBES; i++) {
        unsigned char state;
        touched += mincore(start + i * huge_pages / PROBES * HUGE_PAGE, 1, &state) || state & 1;
    }
    return touched < PROBES / 2;
}

bool tn_zero_untouched(char *block, size_t bytes) {
    size_t head = -(uintptr_t)block % HUGE_PAGE, tail = (bytes - head) % HUGE_PAGE;
    size_t middle = bytes - head - tail;
    if (!is_mostly_untouched(block + head, middle / HUGE_PAGE) ||
        madvise(block + head, middle, MADV_DONTNEED))
        return false;
    memset(block, 0, head);
    memset(block + head + middle, 0, tail);
    return true;
}
