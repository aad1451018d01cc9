/* The movers against a loop over the elements, on seeded boxes of every kind of stride. */
#include "support.h"

#include "backend/cpu/move.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { RANK = 3, ROOM_BYTES = 1 << 20 };

static uint64_t random_state = 1;

static int64_t below(int64_t limit) {
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(random_state >> 33) % limit;
}

/* Where the elements of one side lie. */
typedef struct {
    int64_t strides[RANK], offset, bytes;
} layout;

static layout random_layout(const int64_t *sizes, int64_t itemsize, bool may_broadcast) {
    layout l = {.bytes = itemsize};
    int64_t stride = itemsize, first = below(4) ? 0 : below(RANK);
    for (int i = 0; i < RANK; i++) {
        int axis = (int)((first + i) % RANK);
        if (may_broadcast && below(6) == 0)
            continue;
        stride += below(3) ? 0 : (1 + below(3)) * itemsize;
        l.strides[axis] = below(4) ? stride : -stride;
        l.offset += l.strides[axis] < 0 ? (sizes[axis] - 1) * stride : 0;
        l.bytes += (sizes[axis] - 1) * stride;
        stride *= sizes[axis];
    }
    return l;
}

static int64_t place_of(const layout *l, const int64_t *sizes, int64_t element) {
    int64_t place = l->offset;
    for (int axis = 0; axis < RANK; element /= sizes[axis++])
        place += element % sizes[axis] * l->strides[axis];
    return place;
}

/* The source touches one end of `room`, and the target's gaps and surroundings must stay. */
static void run_trial(const char *room) {
    static const int64_t choices[] = {1, 1, 2, 3, 3, 4, 5, 7, 16, 33, 65, 131, 700};
    enum { CHOICES = sizeof choices / sizeof *choices, MARGIN = 64 };
    int64_t sizes[RANK], count = 1, itemsize = 1 << below(5);
    for (int axis = 0; axis < RANK; count *= sizes[axis++]) {
        sizes[axis] = choices[below(CHOICES)];
        sizes[axis] = count * sizes[axis] > 3000 ? 1 : sizes[axis];
    }
    layout to = random_layout(sizes, itemsize, false), from = random_layout(sizes, itemsize, true);
    assert_true(from.bytes <= ROOM_BYTES);
    const char *source = below(2) ? room : room + ROOM_BYTES - from.bytes;
    size_t bytes = (size_t)to.bytes + 2 * (size_t)MARGIN;
    char *actual = calloc(bytes, 1), *expected = calloc(bytes, 1);
    for (int64_t i = 0; i < count; i++)
        memcpy(expected + MARGIN + place_of(&to, sizes, i), source + place_of(&from, sizes, i),
               (size_t)itemsize);
    tn_span spans[RANK];
    for (int axis = 0; axis < RANK; axis++)
        spans[axis] = (tn_span){sizes[axis], to.strides[axis], from.strides[axis]};
    tn_move(actual + MARGIN + to.offset, source + from.offset, itemsize, spans, RANK);
    assert_int_equal(memcmp(actual, expected, bytes), 0);
    free(actual);
    free(expected);
}

TEST_CASE(a_move_touches_only_its_own_elements) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), bytes = ROOM_BYTES + 2 * page;
    char *pages = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(pages != MAP_FAILED);
    char *room = pages + page;
    assert_int_equal(mprotect(room, ROOM_BYTES, PROT_READ | PROT_WRITE), 0);
    for (int i = 0; i < ROOM_BYTES; i++)
        room[i] = (char)(1 + below(255));
    for (int trial = 0; trial < 10000; trial++)
        run_trial(room);
    assert_int_equal(munmap(pages, bytes), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_move_touches_only_its_own_elements)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
