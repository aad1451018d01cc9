/* DEQUANTIZE: shares the blocks between the threads. */
#include "backend/cpu/dequantize.h"

#include "backend/cpu/cast.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/threads.h"

enum { TILE_VALUES = 2048 };

typedef struct {
    tn_quant format;
    const tn_tensor *blocks, *values;
} job;

static void widen_part(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    const job *j = context;
    tn_dtype dtype = j->values->dtype;
    int64_t bytes = tn_quant_block_bytes(j->format), values = tn_quant_block_values(j->format);
    _Alignas(64) float tile[TILE_VALUES];
    for (int64_t first = begin; first < end; first += TILE_VALUES / values) {
        int64_t count = tn_least(end - first, TILE_VALUES / values);
        void *target = tn_address(j->values) + first * values * tn_itemsize(dtype);
        TN_SIMD_PICK(tn_dequantize_kernels)
            ->widen[j->format](tn_address(j->blocks) + first * bytes, count,
                               dtype == TN_F32 ? target : tile);
        if (dtype != TN_F32)
            tn_convert(target, dtype, tile, TN_F32, count * values);
    }
}

tn_status tn_cpu_dequantize(const tn_launch *launch) {
    tn_tensor *output = launch->outputs.values[0];
    tn_tensor *blocks = tn_cpu_dense(launch->inputs.values[0], TN_U8, NULL);
    tn_tensor *values = blocks ? tn_cpu_dense_target(output, output->dtype, NULL) : NULL;
    tn_status status = values ? TN_OK : tn_last_error()->code;
    if (values) {
        job j = {*(const tn_quant *)launch->params, blocks, values};
        int64_t count = blocks->count / tn_quant_block_bytes(j.format);
        tn_parallel(tn_parts(count, 0.08 * (double)values->count), count, widen_part, &j);
        status = values == output ? TN_OK : tn_cpu_copy(output, values);
    }
    tn_release(blocks);
    tn_release(values);
    return status;
}
