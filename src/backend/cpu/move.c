/* Moves a box of any rank as blocks of the two axes that suit the vector kernels best. */
#include "backend/cpu/move.h"

#include <stdbool.h>
#include <stdlib.h>

enum { MIN_STREAM_BYTES = 256, SMALL_BLOCK = 64 /* elements, too few to be worth a call */ };

static const tn_span single = {1, 0, 0};

/* Drops axes of size 1, and joins those that continue each other on both sides. */
static int merge_spans(tn_span *spans, int rank) {
    int count = 0;
    for (int i = 0; i < rank; i++) {
        if (spans[i].size == 1)
            continue;
        tn_span *last = count ? &spans[count - 1] : NULL;
        if (last && spans[i].to == last->to * last->size &&
            spans[i].from == last->from * last->size)
            last->size *= spans[i].size;
        else
            spans[count++] = spans[i];
    }
    return count;
}

static void swap_spans(tn_span *a, tn_span *b) {
    tn_span first = *a;
    *a = *b;
    *b = first;
}

/* Puts the target's fastest axis first, and then the source's if that is another, unless
 * the two make a small block. */
static void order_spans(tn_span *spans, int rank) {
    for (int i = 1; i < rank; i++)
        if (llabs(spans[i].to) < llabs(spans[0].to))
            swap_spans(&spans[0], &spans[i]);
    for (int i = 2; i < rank; i++)
        if (spans[i].from && llabs(spans[i].from) < llabs(spans[0].from) &&
            (!spans[1].from || llabs(spans[i].from) < llabs(spans[1].from)))
            swap_spans(&spans[1], &spans[i]);
    for (int i = 2; i < rank; i++)
        if (spans[0].size * spans[1].size < SMALL_BLOCK && spans[i].size > spans[1].size)
            swap_spans(&spans[1], &spans[i]);
}

static void move_blocks(tn_block_mover *move, char *to, const char *from, const tn_span *spans,
                        int rank) {
    if (rank <= 2) {
        move(to, from, rank == 2 ? &spans[1] : &single, rank ? &spans[0] : &single);
        return;
    }
    const tn_span *outer = &spans[rank - 1];
    for (int64_t i = 0; i < outer->size; i++)
        move_blocks(move, to + i * outer->to, from + i * outer->from, spans, rank - 1);
}

void tn_move(void *to, const void *from, int64_t itemsize, tn_span *spans, int rank) {
    rank = merge_spans(spans, rank);
    order_spans(spans, rank);
    move_blocks(tn_find_mover(itemsize), to, from, spans, rank);
}

static void stream_block(char *to, const char *from, const tn_span *rows, const tn_span *columns) {
    const tn_move_kernels *kernels = TN_SIMD_PICK(tn_move_kernels);
    for (int64_t i = 0; i < rows->size; i++)
        kernels->stream(to + i * rows->to, from + i * rows->from, columns->size * columns->to);
}

void tn_move_streaming(void *to, const void *from, int64_t itemsize, tn_span *spans, int rank) {
    rank = merge_spans(spans, rank);
    order_spans(spans, rank);
    bool long_runs = rank && spans[0].to == itemsize && spans[0].from == itemsize &&
                     spans[0].size * itemsize >= MIN_STREAM_BYTES;
    move_blocks(long_runs ? stream_block : tn_find_mover(itemsize), to, from, spans, rank);
}
