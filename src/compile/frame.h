/* A command as a launch again, on tensors that live on the stack. */
#ifndef TN_COMPILE_FRAME_H
#define TN_COMPILE_FRAME_H

#include "compile/split.h"

/* A lookup has a table, an index for each axis, values and an output. */
enum {
    TN_MOST_OPERANDS = TN_MAX_RANK + 3,
    TN_MOST_SPLIT_SIZES = TN_MAX_SPLIT_OPERANDS * TN_MAX_RANK
};

/* Where the buffers are, and which rows of them to work on. */
typedef struct {
    char *const *buffers;
    const tn_buffer *kinds; /* NULL outside a group */
    char *own;              /* this thread's temporaries */
    int64_t rows, first, length, block;
} tn_site;

static inline char *tn_address_at(const tn_site *s, const tn_operand *operand) {
    int64_t offset = operand->offset;
    char *start = s->buffers[operand->buffer];
    if (s->kinds && s->kinds[operand->buffer].group)
        start = s->own + s->kinds[operand->buffer].place;
    else if (s->kinds && operand->split >= 0)
        offset +=
            operand->shape[operand->split] / s->rows * s->first * operand->strides[operand->split];
    else
        offset += s->block * operand->block_stride;
    /* An input's address allows for its recorded offset, so only the sum need lie in its storage.
     */
    return (char *)((uintptr_t)start + (uintptr_t)(offset * tn_itemsize(operand->dtype)));
}

typedef struct {
    tn_launch launch;
    tn_tensor *pointers[TN_MOST_OPERANDS];
    tn_tensor tensors[TN_MOST_OPERANDS];
    tn_storage storages[TN_MOST_OPERANDS];
    int64_t sizes[TN_MOST_SPLIT_SIZES];
} tn_frame;

/* The storages are marked foreign, so that overlaps are told by their addresses. */
const tn_launch *tn_make_launch(tn_frame *f, const tn_command *command, const tn_site *s);

#endif
