/* The names and sizes of the quantized formats. */
#include "kernel/quantized.h"

#include "core/tensor.h"

#include <string.h>

typedef struct {
    const char *name;
    int values, bytes;
} description;

static const description *describe(tn_quant format) {
#define ROW(ID, name, values) [TN_##ID] = {#ID, values, sizeof(tn_block_##name)},
    static const description formats[TN_QUANT_LIMIT] = {TN_QUANTS(ROW)};
    return &formats[(unsigned)format < TN_QUANT_LIMIT ? format : TN_NOT_QUANTIZED];
}

const char *tn_quant_name(tn_quant format) {
    return describe(format)->name;
}

tn_quant tn_quant_named(const char *name) {
    for (tn_quant format = TN_Q4_0; name && format < TN_QUANT_LIMIT; format++)
        if (strcmp(name, tn_quant_name(format)) == 0)
            return format;
    return TN_NOT_QUANTIZED;
}

int tn_quant_block_values(tn_quant format) {
    return describe(format)->values;
}

int tn_quant_block_bytes(tn_quant format) {
    return describe(format)->bytes;
}

tn_status tn_check_blocks(const char *op, const tn_tensor *blocks, tn_quant format) {
    const description *block = describe(format);
    if (!block->name)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "%d is no quantized format", (int)format);
    if (blocks->dtype != TN_U8)
        return tn_fail(TN_ERROR_UNEXPECTED_DTYPE, op, "the %s blocks are %s, not u8", block->name,
                       tn_dtype_name(blocks->dtype));
    if (blocks->rank == 0 || blocks->shape[blocks->rank - 1] % block->bytes)
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, op,
                       "shape %s does not end in a multiple of %d, the bytes of a %s block",
                       TN_SHAPE_TEXT(blocks), block->bytes, block->name);
    if (blocks->shape[blocks->rank - 1] / block->bytes > INT64_MAX / block->values)
        return tn_fail(TN_ERROR_OVERFLOW, op, "the values in shape %s overflow 64 bits",
                       TN_SHAPE_TEXT(blocks));
    return TN_OK;
}

tn_status tn_check_block_matrix(const char *op, const tn_tensor *blocks, tn_quant format) {
    TN_TRY(tn_check_blocks(op, blocks, format));
    if (blocks->rank == 2)
        return TN_OK;
    return tn_fail(TN_ERROR_WRONG_RANK, op, "the blocks must be [rows, bytes], not %s",
                   TN_SHAPE_TEXT(blocks));
}

int64_t tn_row_values(const tn_tensor *blocks, tn_quant format) {
    return blocks->shape[blocks->rank - 1] / describe(format)->bytes * describe(format)->values;
}
