/* DEQUANTIZE and QUANTIZE: each shares the blocks between the threads. */
#include "backend/cpu/dequantize.h"

#include "backend/cpu/cast.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/threads.h"

enum { TILE_VALUES = 2048 };

typedef struct {
    tn_quant format;
    const tn_tensor *blocks, *values;
    bool widens;
} job;

static void convert_part(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    const job *j = context;
    const tn_dequantize_kernels *kernels = TN_SIMD_PICK(tn_dequantize_kernels);
    tn_dtype dtype = j->values->dtype;
    int64_t bytes = tn_quant_block_bytes(j->format), size = tn_quant_block_values(j->format);
    _Alignas(64) float tile[TILE_VALUES];
    for (int64_t first = begin; first < end; first += TILE_VALUES / size) {
        int64_t count = tn_least(end - first, TILE_VALUES / size);
        void *blocks = tn_address(j->blocks) + first * bytes;
        void *values = tn_address(j->values) + first * size * tn_itemsize(dtype);
        if (j->widens) {
            kernels->widen[j->format](blocks, count, dtype == TN_F32 ? values : tile);
            if (dtype != TN_F32)
                tn_convert(values, dtype, tile, TN_F32, count * size);
        } else {
            tn_convert(tile, TN_F32, values, dtype, count * size);
            kernels->narrow[j->format](tile, count, blocks);
        }
    }
}

static tn_status convert(const tn_launch *launch, bool widens) {
    tn_tensor *input = launch->inputs.values[0], *output = launch->outputs.values[0];
    tn_tensor *from = tn_cpu_dense(input, input->dtype, NULL);
    tn_tensor *to = from ? tn_cpu_dense_target(output, output->dtype, NULL) : NULL;
    tn_status status = to ? TN_OK : tn_raised();
    if (to) {
        job j = {*(const tn_quant *)launch->params, widens ? from : to, widens ? to : from, widens};
        int64_t count = j.blocks->count / tn_quant_block_bytes(j.format);
        tn_parallel(tn_parts(count, (widens ? 0.08 : 0.4) * (double)j.values->count), count,
                    convert_part, &j);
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
