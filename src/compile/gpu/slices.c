/* A weight's gradient, or a layer on a modest batch, has too few tiles to fill a GPU. Its summed
 * axis is sliced, and adding up the slices is left to a command that fuses with what follows. */
#include "compile/gpu/slices.h"

#include "compile/gpu/blocks.h"
#include "kernel/emit.h"
#include "kernel/matmul.h"

#include <inttypes.h>
#include <tenon/gpu.h>

enum {
    THREADS = 256,
    LONG_SIDE = 128,
    SHORT_SIDE = 64,
    STEP = 16,
    LEAST_SHARE = 64,
    MOST_ADDED = 8
};

typedef struct {
    int64_t size, tile, across, along, width;
} side;

typedef struct {
    side a, b;
    int64_t depth, share, has_bias, bias_row, bias_column, slice_stride;
} slices_key;

static int64_t tile_count(int64_t rows, int64_t columns, int64_t height) {
    return tn_ceiling(rows, height) * tn_ceiling(columns, LONG_SIDE + SHORT_SIDE - height);
}

static int64_t tile_height(int64_t rows, int64_t columns) {
    return tile_count(rows, columns, SHORT_SIDE) < tile_count(rows, columns, LONG_SIDE) ? SHORT_SIDE
                                                                                        : LONG_SIDE;
}

static int64_t share_of(int64_t depth, int64_t slices) {
    return tn_ceiling(tn_ceiling(depth, slices), STEP) * STEP;
}

static void write_slices(FILE *source, const void *context) {
    static const char *const names[] = {"A_SIZE",   "A_TILE",   "A_ACROSS",    "A_ALONG",
                                        "A_WIDTH",  "B_SIZE",   "B_TILE",      "B_ACROSS",
                                        "B_ALONG",  "B_WIDTH",  "DEPTH",       "SHARE",
                                        "HAS_BIAS", "BIAS_ROW", "BIAS_COLUMN", "SLICE_STRIDE"};
    _Static_assert(sizeof(slices_key) == sizeof names / sizeof *names * sizeof(int64_t),
                   "a name for each");
    tn_gpu_prelude(source);
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        tn_gpu_define(source, names[i], "(%" PRId64 ")", ((const int64_t *)context)[i]);
    tn_gpu_include(source, "joint/slices.cl");
}

static side side_of(const tn_tensor *factor, int summed, int64_t tile) {
    int minor = factor->strides[summed] == 1 ? summed : !summed;
    bool is_packed = factor->strides[minor] == 1 && factor->shape[minor] % 4 == 0 &&
                     factor->strides[!minor] % 4 == 0 && (uintptr_t)tn_address(factor) % 16 == 0;
    return (side){factor->shape[!summed], tile, factor->strides[!summed], factor->strides[summed],
                  is_packed ? 4 : 1};
}

static int64_t bias_stride(const tn_tensor *bias, int back) {
    return !bias || tn_size_from_end(tn_shape_of(bias), back) == 1
               ? 0
               : bias->strides[bias->rank - back];
}

tn_status tn_launch_slices(tn_gpu *gpu, const tn_launch *launch) {
    const bool *transposed = ((const tn_matmul_params *)launch->params)->transposed;
    const tn_tensor *a = launch->inputs.values[0], *b = launch->inputs.values[1],
                    *sums = launch->outputs.values[0];
    const tn_tensor *bias = launch->inputs.count > 2 ? launch->inputs.values[2] : NULL;
    int64_t rows = sums->shape[1], columns = sums->shape[2], height = tile_height(rows, columns),
            depth = a->shape[!transposed[0]];
    slices_key key = {side_of(a, !transposed[0], height),
                      side_of(b, transposed[1], LONG_SIDE + SHORT_SIDE - height),
                      depth,
                      share_of(depth, sums->shape[0]),
                      bias != NULL,
                      bias_stride(bias, 2),
                      bias_stride(bias, 1),
                      sums->strides[0]};
    char *buffers[] = {tn_address(a), tn_address(b), bias ? tn_address(bias) : NULL,
                       tn_address(sums)};
    tn_gpu_call call = {
        .name = "slices",
        .write = write_slices,
        .key = &key,
        .key_size = sizeof key,
        .groups = {tn_ceiling(columns, key.b.tile), tn_ceiling(rows, height), sums->shape[0]},
        .threads = THREADS,
        .buffers = buffers,
        .buffer_count = 4};
    return tn_launch_timed(gpu, &call, launch->op, tn_shape_of(sums));
}

/* 1 for a command that is better left as it is. */
static int64_t count_slices(const tn_trace *trace, const tn_gpu *gpu, const tn_command *command) {
    const tn_operand *a = command->operands, *c = tn_outputs_of(command);
    tn_split splits[TN_MAX_SPLITS];
    if (c->dtype != TN_F32 || a[0].rank != 2 || a[1].rank != 2 || c->rank != 2 ||
        gpu->max_threads < THREADS ||
        gpu->shared_bytes < LONG_SIDE * SHORT_SIDE * (int)sizeof(float) ||
        !tn_suits_joint_kernel(trace, gpu, command) ||
        tn_find_gpu_splits(trace, &(tn_gpu_load){.gpu = gpu}, command, splits))
        return 1;
    int64_t depth = a->shape[!((const tn_matmul_params *)command->params)->transposed[0]];
    int64_t slices = tn_least(
        gpu->units / tile_count(c->shape[0], c->shape[1], tile_height(c->shape[0], c->shape[1])),
        depth / LEAST_SHARE);
    /* Most of a tile must be in use. */
    bool is_thin = tn_least(c->shape[0], c->shape[1]) < SHORT_SIDE / 2;
    return slices < 2 || is_thin ? 1 : tn_ceiling(depth, share_of(depth, slices));
}

/* A few slices are added by a program, which can fuse with others. */
static tn_status new_addition(tn_trace *trace, tn_command *command, const tn_operand *sums,
                              const tn_operand *total) {
    int count = (int)sums->shape[0];
    tn_program body, *program = &body;
    tn_program_begin(program, TN_F32);
    tn_register sum = tn_emit_load(program, 0, TN_F32);
    for (int i = 1; i < count; i++)
        sum = ADD(sum, tn_emit_load(program, i, TN_F32));
    tn_emit_store(program, sum);
    TN_TRY(tn_command_new(trace, command, tn_space_of(trace, sums), TN_PRIMITIVE_PROGRAM,
                          tn_sum_blocks_op, program, tn_program_size(program), count, 1));
    for (int i = 0; i < count; i++)
        command->operands[i] = (tn_operand){.buffer = sums->buffer,
                                            .dtype = TN_F32,
                                            .rank = 2,
                                            .split = -1,
                                            .offset = i * sums->strides[0],
                                            .shape = sums->shape + 1,
                                            .strides = sums->strides + 1};
    command->operands[count] = *total;
    return TN_OK;
}

static tn_status append_sliced(tn_trace *trace, tn_command *product, int64_t slices) {
    tn_operand total = *tn_outputs_of(product), *sums = tn_outputs_of(product);
    int64_t stride = tn_ceiling(tn_elements(&total), 4) * 4; /* so that every slice is aligned */
    TN_TRY(tn_new_temporary(trace, sums, product->device, TN_SHAPE(slices, stride), TN_F32, NULL));
    TN_TRY(tn_trace_layout(trace, sums, TN_SHAPE(slices, total.shape[0], total.shape[1]),
                           (int64_t[]){stride, total.shape[1], 1}));
    product->sliced = true;
    TN_TRY(tn_trace_append(trace, product));
    tn_command addition;
    TN_TRY(slices <= MOST_ADDED ? new_addition(trace, &addition, sums, &total)
                                : tn_sum_command(trace, &addition, sums, &total));
    return tn_trace_append(trace, &addition);
}

tn_status tn_slice_products(tn_trace *trace) {
    if (trace->unrepeatable || tn_get_allow_tf32())
        return TN_OK;
    int count = trace->command_count;
    tn_command *old = tn_take_commands(trace);
    if (!old)
        return TN_ERROR_OUT_OF_MEMORY;
    for (tn_command *command = old; command < old + count; command++) {
        bool is_candidate = command->primitive == TN_PRIMITIVE_MATMUL && command->device != TN_CPU;
        const tn_gpu *gpu = is_candidate ? tn_gpu_open(command->device) : NULL;
        if (is_candidate && !gpu)
            return tn_raised();

        int64_t slices = gpu ? count_slices(trace, gpu, command) : 1;
        TN_TRY(slices > 1 ? append_sliced(trace, command, slices)
                          : tn_trace_append(trace, command));
    }
    return TN_OK;
}
