/* The maximum of rectified values is the rectified maximum, and the two differ in their tap only
 * where the gradient is zero. So a ReLU, and its gradient, go to the small side of a max pool.
 */
#include "compile/passes.h"
#include "kernel/conv.h"
#include "kernel/program.h"

#include <string.h>

/* Whether a command is one op on operands that all lie alike. Its last argument is an `inner`. */
static bool is_pointwise(const tn_command *command, int inputs, tn_opcode code, tn_opcode inner) {
    if (command->primitive != TN_PRIMITIVE_PROGRAM || command->input_count != inputs ||
        command->output_count != 1)
        return false;
    const tn_program *program = command->params;
    const tn_instruction *result = &program->instructions[program->outputs[0]];
    bool alike = true;
    for (int k = 0; k < inputs; k++)
        alike &= tn_same_layout(&command->operands[k], tn_outputs_of(command));
    return alike && program->count == 2 * inputs && result->code == code &&
           program->instructions[result->args[inputs - 1]].code == inner;
}

/* Which input a gradient's program takes the slope at. */
static int slope_input(const tn_command *command) {
    const tn_program *program = command->params;
    const tn_instruction *slope =
        &program->instructions[program->instructions[program->outputs[0]].args[1]];
    return program->instructions[slope->args[0]].args[0];
}

static bool is_pool(const tn_command *command, tn_pool_mode mode) {
    return command->primitive == TN_PRIMITIVE_POOL && !tn_is_removed(command) &&
           ((const tn_pool_params *)command->params)->mode == mode;
}

/* Only dilation can make a window that is all padding, whose -inf a ReLU would change. */
static bool is_undilated(const tn_command *pool) {
    const tn_window *windows = ((const tn_pool_params *)pool->params)->windows;
    return windows[0].dilation == 1 && windows[1].dilation == 1;
}

/* Whether an operand is the whole of a temporary that is written once, and read so many times. */
static bool is_value(const tn_trace *trace, const tn_uses *uses, const tn_operand *x, int reads) {
    return trace->buffers[x->buffer].kind == TN_BUFFER_TEMPORARY && tn_covers(trace, x) &&
           uses[x->buffer].writes == 1 && uses[x->buffer].reads == reads;
}

/* The commands of a ReLU, a max pool, and perhaps their gradients, in the order that they run. */
typedef struct {
    tn_command *relu, *pool, *place, *slope;
} chain;

static bool find_gradients(const tn_trace *trace, const tn_uses *uses, chain *c) {
    const tn_operand *rectified = c->pool->operands, *taps = &tn_outputs_of(c->pool)[1];
    c->place = &trace->commands[uses[taps->buffer].last];
    c->slope = &trace->commands[uses[rectified->buffer].last];
    if (!is_pool(c->place, TN_POOL_PLACE) || c->place->device != c->pool->device ||
        c->slope->device != c->pool->device ||
        !is_pointwise(c->slope, 2, TN_OP_chain, TN_OP_relu_slope))
        return false;
    const tn_operand *placed = tn_outputs_of(c->place);
    int at = slope_input(c->slope);
    return memcmp(c->place->params, c->pool->params, offsetof(tn_pool_params, mode)) == 0 &&
           tn_same_layout(&c->place->operands[1], taps) && tn_same_layout(placed, rectified) &&
           is_value(trace, uses, placed, 1) && tn_covers(trace, c->slope->operands) &&
           !tn_is_lasting(&trace->buffers[tn_outputs_of(c->slope)->buffer]) &&
           c->slope->operands[at].buffer == rectified->buffer &&
           c->slope->operands[!at].buffer == placed->buffer &&
           uses[tn_outputs_of(c->pool)->buffer].writes == 1;
}

static bool find_chain(const tn_trace *trace, const tn_uses *uses, chain *c) {
    const tn_operand *rectified = c->pool->operands, *taps = &tn_outputs_of(c->pool)[1];
    int trains = uses[taps->buffer].reads > 0;
    if (!is_value(trace, uses, rectified, 1 + trains) || !is_value(trace, uses, taps, trains))
        return false;
    c->relu = &trace->commands[uses[rectified->buffer].last_write];
    return c->relu->device == c->pool->device && is_pointwise(c->relu, 1, TN_OP_relu, TN_LOAD) &&
           tn_covers(trace, tn_outputs_of(c->relu)) && (!trains || find_gradients(trace, uses, c));
}

static void exchange(tn_command *a, tn_command *b) {
    tn_command first = *a;
    *a = *b;
    *b = first;
}

static tn_status reorder(tn_trace *trace, const chain *c) {
    tn_operand pooled = *tn_outputs_of(c->pool), between;
    tn_device space = tn_space_of(trace, &pooled);
    int64_t order[TN_MAX_RANK];
    tn_stride_order(tn_operand_shape(&pooled), pooled.strides, order);
    TN_TRY(
        tn_new_temporary(trace, &between, space, tn_operand_shape(&pooled), pooled.dtype, order));
    c->pool->operands[0].buffer = c->relu->operands[0].buffer;
    *tn_outputs_of(c->pool) = c->relu->operands[0] = between;
    *tn_outputs_of(c->relu) = pooled;
    exchange(c->relu, c->pool);
    if (!c->place)
        return TN_OK;
    TN_TRY(
        tn_new_temporary(trace, &between, space, tn_operand_shape(&pooled), pooled.dtype, order));
    int at = slope_input(c->slope);
    c->slope->operands[at] = pooled;
    c->slope->operands[!at] = c->place->operands[0];
    tn_outputs_of(c->place)->buffer = tn_outputs_of(c->slope)->buffer;
    *tn_outputs_of(c->slope) = c->place->operands[0] = between;
    exchange(c->place, c->slope);
    return TN_OK;
}

/* All the chains are found first, since reordering one outdates the counts. They share no command.
 */
tn_status tn_pool_before_relu(tn_trace *trace) {
    const tn_uses *uses = tn_count_uses(trace);
    chain *chains = tn_scope_alloc((size_t)trace->command_count, sizeof *chains);
    if (!uses || !chains)
        return TN_ERROR_OUT_OF_MEMORY;
    int count = 0;
    for (int i = 0; i < trace->command_count; i++) {
        chain *c = &chains[count];
        *c = (chain){.pool = &trace->commands[i]};
        count +=
            is_pool(c->pool, TN_POOL_MAX) && is_undilated(c->pool) && find_chain(trace, uses, c);
    }
    for (int i = 0; i < count; i++)
        TN_TRY(reorder(trace, &chains[i]));
    return TN_OK;
}
