/* Each row of the result is first blended from whole rows of the image, and then from its pixels.
 */
#include "backend/cpu/blend.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/threads.h"
#include "core/memory.h"
#include "kernel/conv.h"

enum { X, ROWS, COLUMNS, Y, OPERANDS };

typedef struct {
    tn_tensor *dense[OPERANDS];
    char *space;
    int64_t part_bytes;
} blending;

static void blend_rows(void *context, int64_t begin, int64_t end, int part) {
    const blending *b = context;
    const tn_tensor *x = b->dense[X], *rows = b->dense[ROWS], *columns = b->dense[COLUMNS];
    const tn_blend_kernels *kernels =
        x->dtype == TN_F32 ? TN_SIMD_PICK(tn_blend_f32) : TN_SIMD_PICK(tn_blend_f64);
    int64_t channels = x->shape[1], pixel_bytes = channels * tn_itemsize(x->dtype);
    int64_t height = rows->shape[0], width = columns->shape[0];
    char *row = b->space + part * b->part_bytes;
    for (int64_t i = begin; i < end; i++) {
        kernels->blend(row, tn_address(x) + i / height * x->shape[2] * x->shape[3] * pixel_bytes, 1,
                       x->shape[3] * channels,
                       (const double *)tn_address(rows) + i % height * rows->shape[1],
                       rows->shape[1] / 2);
        kernels->blend(tn_address(b->dense[Y]) + i * width * pixel_bytes, row, width, channels,
                       (const double *)tn_address(columns), columns->shape[1] / 2);
    }
}

static tn_status blend(blending *b) {
    const tn_tensor *x = b->dense[X], *y = b->dense[Y];
    int64_t rows = y->shape[0] * y->shape[2];
    int parts = tn_parts(rows, (double)(x->count + y->count) / 8);
    b->part_bytes =
        (x->shape[3] * x->shape[1] * tn_itemsize(x->dtype) + TN_ALIGNMENT - 1) & -TN_ALIGNMENT;
    if (!(b->space = tn_block_alloc((size_t)(parts * b->part_bytes))))
        return TN_ERROR_OUT_OF_MEMORY;
    tn_parallel(parts, rows, blend_rows, b);
    tn_block_free(b->space);
    return TN_OK;
}

tn_status tn_cpu_blend(const tn_launch *launch) {
    tn_tensor *const *in = launch->inputs.values, *y = launch->outputs.values[0];
    int64_t order[4];
    tn_channels_last(4, order);
    blending b = {0};
    bool ready = (b.dense[X] = tn_cpu_dense(in[X], y->dtype, order)) &&
                 (b.dense[ROWS] = tn_cpu_dense(in[ROWS], TN_F64, NULL)) &&
                 (b.dense[COLUMNS] = tn_cpu_dense(in[COLUMNS], TN_F64, NULL)) &&
                 (b.dense[Y] = tn_cpu_dense_target(y, y->dtype, order));
    tn_status status = ready ? blend(&b) : tn_last_error()->code;
    if (!status && b.dense[Y] != y)
        status = tn_cpu_copy(y, b.dense[Y]);
    for (int i = 0; i < OPERANDS; i++)
        tn_release(b.dense[i]);
    return status;
}
