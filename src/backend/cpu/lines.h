/* Operands seen as lines along one axis, as reductions, scans and sorts walk them, and the tiles
 * that bring any layout and dtype to their kernels. Steps count elements. */
#ifndef TN_BACKEND_CPU_LINES_H
#define TN_BACKEND_CPU_LINES_H

#include "core/integer.h"
#include "core/tensor.h"

#define TN_LINE_OPERANDS 3

typedef struct {
    int64_t size, steps[TN_LINE_OPERANDS];
} tn_line_axis;

typedef struct {
    tn_line_axis along;
    int64_t count; /* of lines */
    int rank;
    tn_line_axis across[TN_MAX_RANK]; /* from the fastest; the first two have size 1 if unused */
} tn_lines;

/* How many pieces of `piece` it takes to cover `size`. */
static inline int64_t tn_pieces(int64_t size, int64_t piece) {
    return size <= piece ? 1 : (size - 1) / piece + 1;
}

/* Starts with a single line. */
static inline void tn_lines_begin(tn_lines *lines, tn_line_axis along) {
    lines->along = along;
    lines->count = 1;
    lines->rank = 0;
    lines->across[0] = lines->across[1] = (tn_line_axis){.size = 1};
}

/* Adds an axis that is slower than those so far, as part of the last one if it continues that. */
static inline void tn_lines_add(tn_lines *lines, tn_line_axis axis) {
    if (axis.size == 1)
        return;
    lines->count *= axis.size;
    tn_line_axis *last = &lines->across[lines->rank ? lines->rank - 1 : 0];
    bool continues = lines->rank > 0;
    for (int k = 0; k < TN_LINE_OPERANDS; k++)
        continues &= axis.steps[k] == last->steps[k] * last->size;
    if (continues)
        last->size *= axis.size;
    else
        lines->across[lines->rank++] = axis;
}

/* The lines of tensors whose other axes have the same sizes, in the first one's order in memory. */
void tn_lines_of(tn_lines *lines, tn_tensors operands, int axis);

/* Where each operand's line number `line` starts. */
void tn_line_offsets(const tn_lines *lines, int64_t line, int64_t offsets[TN_LINE_OPERANDS]);

/* A block of an operand. Its tile is dense, with the same rows and columns. */
typedef struct {
    char *data;
    tn_dtype dtype;
    int64_t rows, row_step, columns, column_step;
} tn_strided_block;

/* Whether a kernel for the dtype `wanted` can read elements of `given` without a tile. */
static inline bool tn_have_same_bits(tn_dtype given, tn_dtype wanted) {
    return given == wanted || (given == TN_I64 && wanted == TN_U64);
}

/* These convert as tn_astype does. A block may have any size. */
void tn_load_tile(void *tile, tn_dtype dtype, const tn_strided_block *block);
void tn_store_tile(const tn_strided_block *block, const void *tile, tn_dtype dtype);

#endif
