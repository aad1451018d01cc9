/* A program on very long rows, as a series of launches that each fill the GPU. The terms of each
 * reduction go to REDUCE, and its result becomes one more input. */
#include "backend/gpu/program.h"

#include "kernel/reduce.h"

#include <string.h>

typedef struct {
    tn_gpu *gpu;
    const char *op;
    tn_dims shape;
    tn_program program;
    tn_tensor *inputs[TN_MAX_PROGRAM_INPUTS];
    int input_count;
} stages;

/* Writes some registers to `outputs`. */
static tn_status run_part(const stages *s, const uint8_t *registers, tn_tensors outputs) {
    tn_program part;
    memcpy(&part, &s->program, tn_program_size(&s->program));
    memcpy(part.outputs, registers, (size_t)outputs.count);
    part.output_count = outputs.count;
    unsigned loaded = tn_program_prune(&part);
    tn_tensor *inputs[TN_MAX_PROGRAM_INPUTS];
    for (int i = 0, count = 0; i < s->input_count; i++)
        if (loaded >> i & 1)
            inputs[count++] = s->inputs[i];
    for (int i = 0; i < part.count; i++) {
        uint8_t *input = &part.instructions[i].args[0];
        if (part.instructions[i].code == TN_LOAD)
            *input = (uint8_t)__builtin_popcount(loaded & ((1U << *input) - 1));
    }
    return tn_gpu_program(
        s->gpu,
        TN_PROGRAM_LAUNCH(s->op, &part, (tn_tensors){inputs, __builtin_popcount(loaded)}, outputs));
}

/* A register at every element: an input, if it is one. NULL after raising. */
static tn_tensor *terms_of(const stages *s, uint8_t value, tn_dtype dtype) {
    const tn_instruction *instruction = &s->program.instructions[value];
    tn_ints shape = tn_dims_ints(&s->shape);
    if (instruction->code == TN_LOAD) {
        tn_tensor *input = s->inputs[instruction->args[0]];
        if (tn_ints_equal(tn_shape_of(input), shape) && input->storage->device != TN_CPU)
            return tn_retain(input);
    }
    tn_tensor *terms = tn_gpu_tensor(s->gpu, shape, dtype, NULL);
    if (terms && run_part(s, &value, TN_TENSORS(terms))) {
        tn_release(terms);
        return NULL;
    }
    return terms;
}

static tn_status replace_reduction(stages *s, tn_instruction *reduction) {
    tn_dtype dtype = tn_compute_dtype(reduction->dtype);
    tn_dims shape = s->shape;
    shape.sizes[shape.rank - 1] = 1;
    tn_tensor *result = tn_gpu_tensor(s->gpu, tn_dims_ints(&shape), dtype, NULL);
    tn_tensor *terms = result ? terms_of(s, reduction->args[0], dtype) : NULL;
    tn_reduce_params params = {1ULL << (shape.rank - 1), 1,
                               reduction->code == TN_ROW_SUM ? TN_REDUCE_SUM : TN_REDUCE_MAX, dtype,
                               .keepdims = true};
    tn_status status =
        terms
            ? tn_gpu_reduce(s->gpu, &(tn_launch){TN_PRIMITIVE_REDUCE, s->op, &params, sizeof params,
                                                 TN_TENSORS(terms), TN_TENSORS(result)})
            : tn_raised();
    tn_release(terms);
    *reduction = (tn_instruction){TN_LOAD, dtype, {(uint8_t)s->input_count}, 0};
    s->inputs[s->input_count++] = result;
    return status;
}

/* Writes the outputs that have one value a row, or the others. */
static tn_status write_outputs(const stages *s, tn_tensors all, bool per_row) {
    tn_tensor *outputs[TN_MAX_PROGRAM_OUTPUTS];
    uint8_t registers[TN_MAX_PROGRAM_OUTPUTS];
    int count = 0;
    for (int k = 0; k < all.count; k++) {
        tn_tensor *t = all.values[k];
        if (per_row != (t->rank == 0 || t->shape[t->rank - 1] == 1))
            continue;
        registers[count] = s->program.outputs[k];
        outputs[count++] = t;
    }
    return count ? run_part(s, registers, (tn_tensors){outputs, count}) : TN_OK;
}

bool tn_gpu_run_in_stages(tn_gpu *gpu, const tn_launch *launch, tn_status *status) {
    stages s = {.gpu = gpu, .op = launch->op, .input_count = launch->inputs.count};
    memcpy(&s.program, launch->params, tn_program_size(launch->params));
    int inputs = s.input_count;
    for (int i = 0; i < s.program.count; i++)
        inputs += tn_is_row_reduction(s.program.instructions[i].code);
    if (inputs > TN_MAX_PROGRAM_INPUTS)
        return false;
    *status = TN_OK;
    for (int i = 0; !*status && i < launch->outputs.count; i++)
        *status = tn_broadcast_into(s.op, &s.shape, tn_shape_of(launch->outputs.values[i]));
    for (int i = 0; !*status && i < launch->inputs.count; i++) {
        s.inputs[i] = launch->inputs.values[i];
        *status = tn_broadcast_into(s.op, &s.shape, tn_shape_of(s.inputs[i]));
    }
    for (int i = 0; !*status && i < s.program.count; i++)
        if (tn_is_row_reduction(s.program.instructions[i].code))
            *status = replace_reduction(&s, &s.program.instructions[i]);
    /* Those with one value a row read no input that the others may write over. */
    if (!*status)
        *status = write_outputs(&s, launch->outputs, false);
    if (!*status)
        *status = write_outputs(&s, launch->outputs, true);
    for (int i = launch->inputs.count; i < s.input_count; i++)
        tn_release(s.inputs[i]);
    return true;
}
