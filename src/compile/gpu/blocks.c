#include "compile/gpu/blocks.h"

#include "kernel/index.h"
#include "kernel/matmul.h"
#include "kernel/reduce.h"

#include <stdlib.h>

enum {
    MOST_MEMBERS = 600,
    SMALL_BYTES = 16 << 20, /* a command that touches more gains little, unless beside a product */
    SMALL_SUM_BYTES = 16 << 10, /* of a result that every block may leave a partial sum of */
    SCATTERED_BYTES = 256 << 10,
    SECTOR_ELEMENTS = 16,  /* the fewest adjacent columns that are worth reading */
    FEWEST_ELEMENTS = 256, /* of a block, and the */
    USUAL_ELEMENTS = 1024, /* number where more blocks cost nothing */
    TERMS_EACH = 4,        /* of a sum, that count as one such element */
    FEWEST_ROWS = 16,      /* that blocks shrink to, so as to fit shared memory */
    /* In cycles: what a kernel of its own costs, one of a library's, and the longest row program.
     */
    KERNEL_CYCLES = 2000,
    LIBRARY_CYCLES = 9000,
    ROW_CYCLES = 3000,
    /* What a unit does in a cycle: bytes from the cache and from memory, instructions, and products
     * in a stage and in a library. */
    CACHE_RATE = 32,
    MEMORY_RATE = 12,
    INSTRUCTION_RATE = 100,
    STAGE_RATE = 48,
    LIBRARY_RATE = 90
};

static bool is_float_sum(const tn_command *command) {
    return command->primitive == TN_PRIMITIVE_REDUCE &&
           ((const tn_reduce_params *)command->params)->kind == TN_REDUCE_SUM &&
           tn_isdtype(tn_outputs_of(command)->dtype, 1 << TN_F32 | 1 << TN_F64);
}

tn_status tn_flatten_sum(tn_trace *trace, tn_command *command) {
    if (!is_float_sum(command) || tn_elements(command->operands) == 0)
        return TN_OK;
    tn_reduce_params params = *(const tn_reduce_params *)command->params;
    tn_operand input = command->operands[0], output = command->operands[1];
    int64_t order[TN_MAX_RANK], shape[2] = {1, 1}, strides[2] = {0, 0}, output_stride = 0;
    tn_stride_order(tn_operand_shape(&input), input.strides, order);
    for (int i = input.rank - 1; i >= 0; i--) {
        int axis = (int)order[i], kept = !(params.axes >> axis & 1);
        int dropped =
            params.keepdims ? 0 : __builtin_popcountll(params.axes & (((uint64_t)1 << axis) - 1));
        if (input.shape[axis] == 1)
            continue;
        if (shape[kept] == 1) {
            strides[kept] = input.strides[axis];
            output_stride = kept ? output.strides[axis - dropped] : output_stride;
        } else if (input.strides[axis] != shape[kept] * strides[kept] ||
                   (kept && output.strides[axis - dropped] != shape[kept] * output_stride)) {
            return TN_OK;
        }
        shape[kept] *= input.shape[axis];
    }
    params.axes = 1;
    params.keepdims = false;
    TN_TRY(tn_trace_layout(trace, &input, (tn_ints){shape, 2}, strides));
    TN_TRY(tn_trace_layout(trace, &output, (tn_ints){shape + 1, 1}, &output_stride));
    if (!(command->params = tn_arena_alloc(&trace->arena, sizeof params, &params)))
        return TN_ERROR_OUT_OF_MEMORY;
    command->operands[0] = input;
    command->operands[1] = output;
    return TN_OK;
}

static int64_t bytes_of(const tn_command *command) {
    int64_t bytes = 0;
    for (int k = 0; k < tn_operand_count(command); k++)
        bytes += tn_footprint(&command->operands[k]);
    return bytes;
}

static double products_of(const tn_command *command) {
    const tn_matmul_params *params = command->params;
    return (double)tn_elements(tn_outputs_of(command)) *
           (double)command->operands[0].shape[!params->transposed[0]];
}

static bool is_column(const tn_operand *operand, int64_t height) {
    return operand->rank == 2 && operand->shape[0] == height && operand->shape[1] == 1;
}

/* Whether a lookup reads or sets one entry in each row of a matrix, as labels do. */
static bool picks_from_rows(const tn_command *command) {
    const tn_lookup *lookup = command->params;
    const tn_operand *table = command->operands;
    return lookup->rank == 2 && lookup->index_count == 1 && lookup->indexed[0].table == 1 &&
           lookup->along[0].table == 2 && lookup->along[0].index == 2 &&
           lookup->along[1].table == 0 &&
           (command->primitive == TN_PRIMITIVE_GATHER || lookup->combine == TN_COMBINE_SET) &&
           table->rank == 2 && is_column(table + 1, table->shape[0]) &&
           is_column(table + 2, table->shape[0]) && table[2].dtype == table->dtype;
}

/* A stage has no tiles, so it is slow on a large operand whose rows are not adjacent in memory. */
static bool transposes(const tn_command *command) {
    for (int k = 0; k < tn_operand_count(command); k++) {
        const tn_operand *x = &command->operands[k];
        if (tn_footprint(x) > SCATTERED_BYTES && x->shape[x->rank - 1] > 1 &&
            llabs(x->strides[x->rank - 1]) > 2)
            return true;
    }
    return false;
}

static bool has_stage(const tn_trace *trace, const tn_command *command) {
    const tn_operand *operands = command->operands, *output = tn_outputs_of(command);
    if (command->primitive == TN_PRIMITIVE_PROGRAM) {
        tn_dims shape;
        int64_t length = ((const tn_program *)command->params)->count;
        return !transposes(command) && (!tn_program_shape(command, &shape) ||
                                        3 * length * shape.sizes[shape.rank - 1] <= ROW_CYCLES);
    }
    if (tn_writes_lasting(trace, command))
        return false;
    if (command->primitive == TN_PRIMITIVE_MATMUL)
        return operands[0].rank == 2 && operands[1].rank == 2 && output->rank == 2 &&
               tn_isdtype(output->dtype, 1 << TN_F32 | 1 << TN_F64);
    if (is_float_sum(command))
        return operands->rank == 2 && output->rank == 1 &&
               ((const tn_reduce_params *)command->params)->axes == 1;
    return tn_is_lookup(command) && picks_from_rows(command);
}

bool tn_suits_joint_kernel(const tn_trace *trace, const tn_gpu *gpu, const tn_command *command) {
    for (int k = 0; k < tn_operand_count(command); k++) {
        const tn_operand *operand = &command->operands[k];
        int64_t begin, end;
        tn_byte_range(operand, 0, &begin, &end);
        if (tn_space_of(trace, operand) != gpu->device ||
            tn_isdtype(operand->dtype, TN_KIND_COMPLEX) || tn_elements(operand) == 0 ||
            tn_elements(operand) > INT32_MAX || end - begin > INT32_MAX)
            return false;
    }
    return !command->undoable && !command->lock;
}

static bool can_be_member(const tn_trace *trace, const tn_gpu_load *load,
                          const tn_command *command) {
    return tn_suits_joint_kernel(trace, load->gpu, command) && load->members < MOST_MEMBERS &&
           load->arguments + tn_operand_count(command) < tn_most_arguments(load->gpu) &&
           has_stage(trace, command) &&
           (load->has_product || command->primitive == TN_PRIMITIVE_MATMUL ||
            bytes_of(command) <= SMALL_BYTES);
}

static bool is_worthwhile(const tn_gpu *gpu, const tn_command *command, const tn_split *split) {
    int64_t bytes = bytes_of(command), result = tn_footprint(tn_outputs_of(command));
    if (tn_split_sums(command, split))
        return command->op != tn_sum_blocks_op && result <= SMALL_SUM_BYTES;
    if (command->primitive != TN_PRIMITIVE_MATMUL)
        return true;
    double products = products_of(command) / gpu->units;
    return tn_weight_bytes(&command->operands[1]) <= tn_weight_room_bytes(gpu) &&
           products / STAGE_RATE + (double)tn_footprint(&command->operands[1]) / CACHE_RATE <=
               products / LIBRARY_RATE + (double)bytes / gpu->units / MEMORY_RATE + LIBRARY_CYCLES;
}

int tn_find_gpu_splits(const tn_trace *trace, const tn_gpu_load *load, const tn_command *command,
                       tn_split splits[TN_MAX_SPLITS]) {
    if (!can_be_member(trace, load, command))
        return 0;
    const tn_operand *first = command->operands;
    int count = 0, kept = 0;
    if (command->primitive == TN_PRIMITIVE_REDUCE) {
        splits[count++] = (tn_split){first->shape[0], {0, -1}, 1};
        splits[count++] = (tn_split){
            first->shape[1], {1, 0}, llabs(first->strides[1]) == 1 ? SECTOR_ELEMENTS : 1};
    } else if (tn_is_lookup(command)) {
        splits[count++] = (tn_split){first->shape[0], {0, 0, 0, 0}, 1};
    } else {
        count = tn_all_splits(command, splits);
        for (int i = 0; i < count; i++)
            splits[i].least = 1;
    }
    splits[count] = (tn_split){.size = 1, .least = 1};
    for (int k = 0; k < tn_operand_count(command); k++)
        splits[count].axes[k] = -1;
    for (int i = 0; i <= count; i++)
        if (is_worthwhile(load->gpu, command, &splits[i]))
            splits[kept++] = splits[i];
    return kept;
}

static double cycles_of(const tn_command *command) {
    double cycles = (double)bytes_of(command) / CACHE_RATE;
    if (command->primitive == TN_PRIMITIVE_MATMUL)
        return cycles + products_of(command) / STAGE_RATE;
    if (command->primitive != TN_PRIMITIVE_PROGRAM)
        return cycles;
    int length = ((const tn_program *)command->params)->count;
    return cycles + (double)tn_elements(tn_outputs_of(command)) * length / INSTRUCTION_RATE;
}

static double time_of(const tn_gpu_load *load) {
    return load->members ? load->cycles / (double)tn_least(load->gpu->units, load->most_blocks) : 0;
}

double tn_gpu_saving(const tn_gpu_load *load, const tn_command *command, const tn_split *split,
                     int64_t rows, tn_gpu_load *after) {
    bool sums = tn_split_sums(command, split), product = command->primitive == TN_PRIMITIVE_MATMUL;
    *after = *load;
    after->members++;
    after->rows = rows;
    after->most_blocks = tn_least(tn_least(rows, tn_ceiling(split->size, split->least)),
                                  load->members ? load->most_blocks : rows);
    after->cycles += cycles_of(command);
    after->has_product |= product;
    after->has_sum |= sums;
    for (int k = 0; k < tn_operand_count(command); k++) {
        int64_t elements = tn_elements(&command->operands[k]) /
                           (command->primitive == TN_PRIMITIVE_REDUCE && k == 0 ? TERMS_EACH : 1);
        if (split->axes[k] >= 0 && elements > after->widest)
            after->widest = elements;
    }
    double alone =
        cycles_of(command) / load->gpu->units + (product ? LIBRARY_CYCLES / 2 : KERNEL_CYCLES);
    return alone - (time_of(after) - time_of(load)) - (sums ? KERNEL_CYCLES * 0.75 : 0);
}

/* A multiple of 4 keeps every block's part of an operand aligned. */
static int64_t aligned(int64_t rows) {
    return rows > 4 ? tn_ceiling(rows, 4) * 4 : rows;
}

tn_row_group tn_choose_gpu_blocks(const tn_gpu_load *load, int64_t live_bytes) {
    const tn_gpu *gpu = load->gpu;
    int64_t rows = load->rows, width = tn_ceiling(load->widest + !load->widest, rows);
    int64_t room = tn_room_bytes(gpu) - load->weight_bytes;
    int64_t each =
        load->has_product || load->has_sum ? tn_ceiling(rows, gpu->units) : USUAL_ELEMENTS / width;
    for (int64_t rounds = 2; each > FEWEST_ROWS && live_bytes / rows * aligned(each) > room;
         rounds += 1 + rounds / 16)
        each = tn_ceiling(rows, rounds * gpu->units);
    int64_t least = tn_ceiling(rows, load->most_blocks),
            filling = tn_ceiling(FEWEST_ELEMENTS, width);
    each = each > least ? each : least;
    each = tn_least(aligned(each > filling ? each : filling), rows);
    return (tn_row_group){.count = load->members,
                          .rows = rows,
                          .block_rows = each,
                          .blocks = (int)tn_ceiling(rows, each)};
}
