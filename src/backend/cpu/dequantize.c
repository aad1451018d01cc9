/* DEQUANTIZE and QUANTIZE: each shares the blocks between the threads. */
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

static void narrow_part(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    const job *j = context;
    tn_dtype dtype = j->values->dtype;
    int64_t bytes = tn_quant_block_bytes(j->format), values = tn_quant_block_values(j->format);
    _Alignas(64) float tile[TILE_VALUES];
    for (int64_t first = begin; first < end; first += TILE_VALUES / values) {
        int64_t count = tn_least(end - first, TILE_VALUES / values);
        tn_convert(tile, TN_F32, tn_address(j->values) + first * values * tn_itemsize(dtype), dtype,
                   count * values);
        TN_SIMD_PICK(tn_dequantize_kernels)
            ->narrow[j->format](tile, count, tn_address(j->blocks) + first * bytes);
    }
}

static tn_status convert(const tn_launch *launch, bool widens) {
    tn_tensor *input = launch->inputs.values[0], *output = launch->outputs.values[0];
    tn_tensor *from = tn_cpu_dense(input, input->dtype, NULL);
    tn_tensor *to = from ? tn_cpu_dense_target(output, output->dtype, NULL) : NULL;
    tn_status status = to ? TN_OK : tn_last_error()->code;
    if (to) {
        job j = {*(const tn_quant *)launch->params, widens ? from : to, widens ? to : from};
        int64_t count = j.blocks->count / tn_quant_block_bytes(j.format);
        tn_parallel(tn_parts(count, (widens ? 0.08 : 0.4) * (double)j.values->count), count,
                    widens ? widen_part : narrow_part, &j);
        status = to == output ? TN_OK : tn_cpu_copy(output, to);
    }
    tn_release(from);
    tn_release(to);
    return status;
}

tn_status tn_cpu_dequantize(const tn_launch *launch) {
    return convert(launch, true);
}

tn_status tn_cpu_quantize(const tn_launch *launch) {
    return convert(launch, false);
}
