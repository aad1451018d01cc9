#include "compile/split.h"

#include "kernel/attention.h"
#include "kernel/conv.h"
#include "kernel/matmul.h"
#include "kernel/norm.h"
#include "kernel/reduce.h"

#include <stdlib.h>

enum {
    /* Every block reads a weight, or writes a partial sum, whole. Past this it leaves the cache. */
    WHOLE_BYTES = 112 << 10,
    PRODUCT_ROWS = 48,  /* over which a product repays loading its weight, */
    CONV_WINDOWS = 3000 /* and a convolution; twice that with enough channels to transform it */
};

/* Cuts each operand along its axis `back` from the end, where it has that and is not broadcast. */
static tn_split along(const tn_command *command, int back, int64_t size) {
    tn_split split = {.size = size, .least = 1};
    for (int k = 0; k < tn_operand_count(command); k++) {
        const tn_operand *operand = &command->operands[k];
        int axis = operand->rank - back;
        split.axes[k] = axis >= 0 && operand->shape[axis] == size ? axis : -1;
    }
    return split;
}

/* The first axis of the output that has more than one entry, among those before the last `kept`. */
static int split_leading(const tn_command *command, int kept, tn_split *split) {
    const tn_operand *output = tn_outputs_of(command);
    for (int axis = 0; axis < output->rank - kept; axis++)
        if (output->shape[axis] > 1) {
            *split = along(command, output->rank - axis, output->shape[axis]);
            return 1;
        }
    return 0;
}

static int split_program(const tn_command *command, tn_split *split) {
    const tn_operand *output = tn_outputs_of(command);
    bool rows = tn_program_uses_rows(command->params);
    for (int k = 0; k < command->output_count; k++)
        rows |= output[k].rank && output[k].shape[output[k].rank - 1] == 1;
    return split_leading(command, rows, split);
}

static int split_reduce(const tn_command *command, tn_split *split) {
    const tn_reduce_params *params = command->params;
    const tn_operand *input = &command->operands[0];
    int slowest = -1;
    for (int axis = 0; axis < input->rank; axis++)
        if (input->shape[axis] > 1 &&
            (slowest < 0 || llabs(input->strides[axis]) > llabs(input->strides[slowest])))
            slowest = axis;
    if (slowest < 0)
        return 0;
    bool reduced = params->axes >> slowest & 1;
    int dropped =
        params->keepdims ? 0 : __builtin_popcountll(params->axes & (((uint64_t)1 << slowest) - 1));
    *split = (tn_split){input->shape[slowest], {slowest, reduced ? -1 : slowest - dropped}, 1};
    return !reduced || params->kind == TN_REDUCE_SUM;
}

static int split_matmul(const tn_command *command, tn_split *splits) {
    const bool *transposed = ((const tn_matmul_params *)command->params)->transposed;
    const tn_operand *a = &command->operands[0], *b = &command->operands[1],
                     *c = tn_outputs_of(command);
    int64_t m = c->shape[c->rank - 2];
    if (split_leading(command, 2, splits)) {
        splits->least = (PRODUCT_ROWS + m - 1) / m;
        return 1;
    }
    splits[0] = along(command, 2, m);
    splits[0].axes[0] = a->rank - 2 + transposed[0];
    splits[0].axes[1] = -1;
    splits[0].least = PRODUCT_ROWS;
    int summed = a->rank - 1 - transposed[0];
    splits[1] =
        (tn_split){a->shape[summed], {summed, b->rank - 2 + transposed[1], -1}, PRODUCT_ROWS};
    return command->input_count == 2 ? 2 : 1;
}

static int split_conv(const tn_command *command, tn_split *split) {
    tn_conv_role result = ((const tn_conv_params *)command->params)->result;
    *split = (tn_split){.size = command->operands[result == TN_CONV_X].shape[0]};
    int64_t windows = 1, channels = 1;
    for (int k = 0; k < tn_operand_count(command); k++) {
        tn_conv_role role = k < 2                       ? tn_conv_input_role(result, k)
                            : k == command->input_count ? result
                                                        : TN_CONV_WEIGHT;
        const tn_operand *operand = &command->operands[k];
        split->axes[k] = role == TN_CONV_WEIGHT ? -1 : 0;
        if (role == TN_CONV_Y && tn_elements(operand))
            windows = tn_elements(operand) / operand->shape[0] / operand->shape[1];
        else if (role == TN_CONV_X)
            channels = operand->shape[1];
    }
    split->least = ((int64_t)CONV_WINDOWS * (channels < 8 ? 1 : 2) + windows - 1) / windows;
    return 1;
}

static int split_norm(const tn_command *command, tn_split *split) {
    const tn_operand *x = &command->operands[0];
    for (int axis = 0; axis < x->rank - 1; axis++)
        if (x->shape[axis] > 1) {
            *split = along(command, x->rank - axis, x->shape[axis]);
            if (((const tn_norm_params *)command->params)->mode == TN_NORM_AFFINE_GRADIENT)
                split->axes[command->input_count] = -1;
            return 1;
        }
    return 0;
}

int tn_all_splits(const tn_command *command, tn_split splits[TN_MAX_SPLITS]) {
    switch (command->primitive) {
    case TN_PRIMITIVE_PROGRAM:
        return split_program(command, splits);
    case TN_PRIMITIVE_REDUCE:
        return split_reduce(command, splits);
    case TN_PRIMITIVE_MATMUL:
        return split_matmul(command, splits);
    case TN_PRIMITIVE_ATTENTION:
        return split_leading(command, 2, splits);
    case TN_PRIMITIVE_NORM:
        return split_norm(command, splits);
    case TN_PRIMITIVE_CONV:
        return split_conv(command, splits);
    case TN_PRIMITIVE_POOL:
        return split_leading(command, 3, splits);
    default:
        return 0;
    }
}

static bool is_worthwhile(const tn_command *command, const tn_split *split) {
    int64_t cut_bytes = 0, whole_bytes = 0;
    for (int k = 0; k < tn_operand_count(command); k++) {
        const tn_operand *operand = &command->operands[k];
        if (tn_elements(operand) == 0)
            return false;
        *(split->axes[k] < 0 ? &whole_bytes : &cut_bytes) += tn_footprint(operand);
    }
    const tn_operand *output = tn_outputs_of(command);
    if (tn_split_sums(command, split) &&
        (tn_compute_dtype(output->dtype) != output->dtype || output->dtype == TN_BOOL ||
         output->rank == TN_MAX_RANK || 8 * whole_bytes > cut_bytes))
        return false;
    return split->size > 1 && whole_bytes <= WHOLE_BYTES;
}

int tn_find_splits(const tn_command *command, tn_split splits[TN_MAX_SPLITS]) {
    int count = command->undoable || command->lock || command->away
                    ? 0
                    : tn_all_splits(command, splits),
        kept = 0;
    for (int i = 0; i < count; i++)
        if (is_worthwhile(command, &splits[i]))
            splits[kept++] = splits[i];
    return kept;
}

tn_row_window tn_window_of(const tn_operand *operand, int axis, int64_t rows) {
    tn_row_window window = {0};
    if (axis < 0 || operand->strides[axis] <= 0)
        return window;
    int64_t step = operand->strides[axis] * tn_itemsize(operand->dtype),
            entries = operand->shape[axis] / rows;
    tn_byte_range(operand, (uint64_t)1 << axis, &window.begin, &window.end);
    window.end += (entries - 1) * step;
    window.pitch = entries * step;
    return window;
}

double tn_command_cost(const tn_command *command) {
    double bytes = 0, products = 0;
    for (int k = 0; k < tn_operand_count(command); k++)
        bytes += (double)tn_footprint(&command->operands[k]);
    double results = (double)tn_elements(tn_outputs_of(command));
    if (command->primitive == TN_PRIMITIVE_MATMUL) {
        const tn_operand *a = &command->operands[0];
        products =
            results *
            (double)
                a->shape[a->rank - 1 - ((const tn_matmul_params *)command->params)->transposed[0]];
    } else if (command->primitive == TN_PRIMITIVE_ATTENTION) {
        const tn_operand *key = &command->operands[TN_KEY];
        bool backward = ((const tn_attention_params *)command->params)->backward;
        products = (backward ? 5 : 2) * results * (double)key->shape[key->rank - 2];
    } else if (command->primitive == TN_PRIMITIVE_CONV) {
        products = 16 * bytes;
    } else if (command->primitive == TN_PRIMITIVE_PROGRAM) {
        products = 4 * results * ((const tn_program *)command->params)->count;
    }
    return bytes / 60 + products / 80;
}
