/* Finding the lines of operands, and moving blocks of them through tiles. */
#include "backend/cpu/lines.h"

#include "backend/cpu/cast.h"
#include "backend/cpu/move.h"

enum { STAGE_BYTES = 8192, LONG_ROW = 32, STAGE_ROWS = 16 };

static tn_line_axis axis_of(tn_tensors operands, int axis) {
    tn_line_axis result = {.size = operands.values[0]->shape[axis]};
    for (int k = 0; k < operands.count; k++)
        result.steps[k] = operands.values[k]->strides[axis];
    return result;
}

void tn_lines_of(tn_lines *lines, tn_tensors operands, int axis) {
    const tn_tensor *guide = operands.values[0];
    int64_t order[TN_MAX_RANK];
    tn_stride_order(tn_shape_of(guide), guide->strides, order);
    tn_lines_begin(lines, axis_of(operands, axis));
    for (int i = guide->rank - 1; i >= 0; i--)
        if (order[i] != axis)
            tn_lines_add(lines, axis_of(operands, (int)order[i]));
}

void tn_line_offsets(const tn_lines *lines, int64_t line, int64_t offsets[TN_LINE_OPERANDS]) {
    for (int k = 0; k < TN_LINE_OPERANDS; k++)
        offsets[k] = 0;
    for (const tn_line_axis *axis = lines->across; line > 0; axis++) {
        int64_t rest = line < axis->size ? 0 : line / axis->size;
        for (int k = 0; k < TN_LINE_OPERANDS; k++)
            offsets[k] += (line - rest * axis->size) * axis->steps[k];
        line = rest;
    }
}

/* Copies between a block and a tile of its dtype whose rows are `pitch` elements apart. */
static void move_block(char *tile, int64_t pitch, const tn_strided_block *block, bool store) {
    int64_t size = tn_itemsize(block->dtype);
    tn_span spans[2] = {{block->columns, size, block->column_step * size},
                        {block->rows, pitch * size, block->row_step * size}};
    if (!store) {
        tn_move(tile, block->data, size, spans, 2);
        return;
    }
    for (int i = 0; i < 2; i++)
        spans[i] = (tn_span){spans[i].size, spans[i].from, spans[i].to};
    tn_move(block->data, tile, size, spans, 2);
}

/* Converts between such a tile, of any dtype, and a block whose columns are adjacent. */
static void convert_rows(char *tile, tn_dtype dtype, int64_t pitch, tn_strided_block block,
                         bool store) {
    if (block.row_step == block.columns && pitch == block.columns) {
        block.columns *= block.rows;
        block.rows = 1;
    }
    for (int64_t i = 0; i < block.rows; i++) {
        char *near = tile + i * pitch * tn_itemsize(dtype);
        char *far = block.data + i * block.row_step * tn_itemsize(block.dtype);
        if (store)
            tn_convert(far, block.dtype, near, dtype, block.columns);
        else
            tn_convert(near, dtype, far, block.dtype, block.columns);
    }
}

/* Moves and converts in two steps, a piece at a time. */
static void transfer_in_stages(char *tile, tn_dtype dtype, const tn_strided_block *block,
                               bool store) {
    _Alignas(64) char stage[STAGE_BYTES];
    int64_t size = tn_itemsize(block->dtype), room = STAGE_BYTES / size;
    int64_t width = tn_least(block->columns, room / tn_least(block->rows, STAGE_ROWS));
    int64_t height = room / width;
    for (int64_t row = 0; row < block->rows; row += height)
        for (int64_t column = 0; column < block->columns; column += width) {
            tn_strided_block piece = *block;
            piece.data += (row * block->row_step + column * block->column_step) * size;
            piece.rows = tn_least(block->rows - row, height);
            piece.columns = tn_least(block->columns - column, width);
            if (!store)
                move_block(stage, piece.columns, &piece, false);
            convert_rows(
                tile + (row * block->columns + column) * tn_itemsize(dtype), dtype, block->columns,
                (tn_strided_block){stage, piece.dtype, piece.rows, piece.columns, piece.columns, 1},
                store);
            if (store)
                move_block(stage, piece.columns, &piece, true);
        }
}

static void transfer(char *tile, tn_dtype dtype, const tn_strided_block *block, bool store) {
    bool one_run = block->rows == 1 || block->row_step == block->columns;
    if (tn_have_same_bits(block->dtype, dtype))
        move_block(tile, block->columns, block, store);
    else if (block->column_step == 1 && (one_run || block->columns >= LONG_ROW))
        convert_rows(tile, dtype, block->columns, *block, store);
    else
        transfer_in_stages(tile, dtype, block, store);
}

void tn_load_tile(void *tile, tn_dtype dtype, const tn_strided_block *block) {
    transfer(tile, dtype, block, false);
}

void tn_store_tile(const tn_strided_block *block, const void *tile, tn_dtype dtype) {
    transfer((char *)tile, dtype, block, true);
}
