/* The loop engine's entry. An eager op on small row-major tensors goes straight to its kernel; any
 * other launch is planned and run in tiles. */
#include "backend/cpu/cpu.h"

#include "backend/cpu/move.h"
#include "backend/cpu/plan.h"
#include "backend/cpu/threads.h"
#include "backend/cpu/update.h"
#include "core/memory.h"

enum {
    SURELY_SMALL = 256,  /* elements that no kernel would share between threads */
    SPREAD_BYTES = 4096, /* the room to repeat a one-element operand in */
    MAX_ARITY = 3
};

static inline bool is_row_major(const tn_tensor *t) {
    int64_t stride = 1;
    for (int i = t->rank - 1; i >= 0; i--) {
        if (t->strides[i] != stride && t->shape[i] != 1)
            return false;
        stride *= t->shape[i];
    }
    return !t->conj;
}

/* The `count` adjacent elements of a load or a constant, in `room` if they have to be repeated.
 * NULL for any other instruction or layout. */
static inline const void *leaf_elements(const tn_launch *launch, const tn_instruction *leaf,
                                        int64_t count, char *room) {
    _Alignas(TN_MAX_ITEMSIZE) char constant[TN_MAX_ITEMSIZE];
    const void *value = constant;
    if (leaf->code == TN_LOAD) {
        const tn_tensor *input = launch->inputs.values[leaf->args[0]];
        if (input->dtype != leaf->dtype || !is_row_major(input))
            return NULL;
        value = tn_address(input);
        if (input->count == count)
            return value;
        if (input->count != 1)
            return NULL;
    } else if (leaf->code == TN_CONSTANT && tn_compute_dtype(leaf->dtype) == leaf->dtype) {
        tn_convert(constant, leaf->dtype, &leaf->constant, TN_F64, 1);
    } else {
        return NULL;
    }
    if (count * tn_itemsize(leaf->dtype) > SPREAD_BYTES)
        return NULL;
    tn_fill_elements(room, value, tn_itemsize(leaf->dtype), count);
    return room;
}

static bool suits_one_thread(const tn_instruction *instruction, int64_t count) {
    double copy = tn_instruction_cost(&(tn_instruction){.code = TN_LOAD}, instruction->dtype);
    double cost = tn_instruction_cost(instruction, instruction->dtype) + 3 * copy;
    return tn_parts(count, (double)count * cost) == 1 && count <= 1 << 16;
}

static inline bool run_row(const tn_launch *launch, const tn_instruction *row, tn_tensor *output) {
    const tn_program *program = launch->params;
    _Alignas(TN_ALIGNMENT) char rooms[MAX_ARITY][SPREAD_BYTES];
    const void *arguments[MAX_ARITY] = {NULL};
    tn_dtype dtype = TN_BOOL;
    for (int k = 0; k < tn_rows[row->code].arity; k++) {
        const tn_instruction *leaf = &program->instructions[row->args[k]];
        dtype = leaf->dtype;
        if (tn_compute_dtype(dtype) != dtype)
            return false;
        arguments[k] = leaf_elements(launch, leaf, output->count, rooms[k]);
        if (!arguments[k])
            return false;
    }
    tn_pointwise_kernel *kernel = tn_find_pointwise(row->code, dtype);
    if (!kernel || tn_compute_dtype(row->dtype) != output->dtype)
        return false;
    kernel(output->count, tn_address(output), arguments[0], arguments[1], arguments[2]);
    return true;
}

static bool run_copy(const tn_launch *launch, const tn_instruction *leaf, tn_tensor *output) {
    _Alignas(TN_ALIGNMENT) char room[SPREAD_BYTES];
    const void *source = leaf_elements(launch, leaf, output->count, room);
    if (!source || source == tn_address(output))
        return false;
    tn_convert(tn_address(output), output->dtype, source, leaf->dtype, output->count);
    return true;
}

/* Returns false, having written nothing, unless the launch is one instruction on leaves. */
static inline bool run_directly(const tn_launch *launch) {
    const tn_program *program = launch->params;
    const tn_instruction *result = &program->instructions[program->outputs[0]];
    tn_tensor *output = launch->outputs.values[0];
    if (program->output_count != 1 || result->dtype != output->dtype || !is_row_major(output) ||
        (output->count > SURELY_SMALL && !suits_one_thread(result, output->count)))
        return false;
    if (result->code < TN_ROW_COUNT)
        return run_row(launch, result, output);
    return run_copy(
        launch, result->code == TN_CAST ? &program->instructions[result->args[0]] : result, output);
}

/* Not inlined, so that small launches do not pay for its large frame. */
static __attribute__((noinline)) tn_status run_in_tiles(const tn_launch *launch) {
    tn_plan plan;
    TN_TRY(tn_plan_program(&plan, launch));
    char *addresses[TN_MAX_OPERANDS];
    for (int k = 0; k < launch->outputs.count; k++)
        addresses[k] = tn_address(launch->outputs.values[k]);
    for (int k = 0; k < launch->inputs.count; k++)
        addresses[launch->outputs.count + k] = tn_address(launch->inputs.values[k]);
    return tn_run_plan(&plan, addresses);
}

tn_status tn_cpu_program(const tn_launch *launch) {
    if (((const tn_program *)launch->params)->update && tn_cpu_update(launch))
        return TN_OK;
    return run_directly(launch) ? TN_OK : run_in_tiles(launch);
}
