#include "ops/program.h"

#include "ops/rules.h"

static bool fills(const tn_tensor *t, tn_ints shape) {
    if (!tn_ints_equal(tn_shape_of(t), shape))
        return false;
    for (int i = 0; i < t->rank; i++)
        if (t->strides[i] == 0 && t->shape[i] > 1)
            return false;
    return true;
}

tn_tensor *tn_infer_broadcast(const char *name, tn_tensors inputs, tn_dtype dtype) {
    tn_dims dims;
    tn_ints shape = TN_NO_AXES;
    for (int i = 0; i < inputs.count; i++) {
        tn_ints next = tn_shape_of(inputs.values[i]);
        if (shape.count == 0) {
            shape = next;
        } else if (next.count && !tn_ints_equal(shape, next)) {
            tn_dims_set(&dims, shape);
            if (tn_broadcast_into(name, &dims, next))
                return NULL;
            shape = tn_dims_ints(&dims);
        }
    }
    for (int i = 0; shape.count > 1 && i < inputs.count; i++) {
        const tn_tensor *input = inputs.values[i];
        if (!fills(input, shape))
            continue;
        if (tn_is_contiguous(input, TN_ROW_MAJOR))
            break;
        int64_t order[TN_MAX_RANK];
        tn_stride_order(shape, input->strides, order);
        return tn_tensor_new(name, shape, dtype, order);
    }
    return tn_tensor_new(name, shape, dtype, NULL);
}

tn_status tn_infer_alike(const tn_call *call, tn_tensor **outputs) {
    const tn_tensor *x = call->inputs.values[0];
    int64_t order[TN_MAX_RANK];
    tn_stride_order(tn_shape_of(x), x->strides, order);
    *outputs = tn_tensor_new(call->name, tn_shape_of(x), x->dtype, order);
    return TN_OK;
}

static bool is_row_reduction(int code) {
    return code == TN_ROW_SUM || code == TN_ROW_MAX;
}

/* Checks the dtypes, and marks the registers that are reductions or made from reductions and other
 * values that do not vary along a row. */
static tn_status check_program(const char *name, const tn_program *program, tn_tensors inputs,
                               bool *per_row) {
    if (program->overflow || inputs.count > TN_MAX_PROGRAM_INPUTS)
        return tn_fail(TN_ERROR_OVERFLOW, name,
                       "a kernel program holds at most %d instructions and %d inputs",
                       TN_MAX_INSTRUCTIONS, TN_MAX_PROGRAM_INPUTS);
    bool varies[TN_MAX_INSTRUCTIONS];
    for (int i = 0; i < program->count; i++) {
        const tn_instruction *instruction = &program->instructions[i];
        int code = instruction->code, arity = tn_instruction_arity(instruction);
        bool reduced = is_row_reduction(code);
        varies[i] = code == TN_INDEX;
        for (int k = 0; k < arity && !is_row_reduction(code); k++) {
            varies[i] |= varies[instruction->args[k]];
            reduced |= per_row[instruction->args[k]];
        }
        if (code == TN_LOAD) {
            const tn_tensor *input = inputs.values[instruction->args[0]];
            TN_TRY(tn_check_same_dtype(name, instruction->dtype, input->dtype));
            varies[i] = input->rank && input->shape[input->rank - 1] != 1;
        } else if (code < TN_ROW_COUNT) {
            TN_TRY(tn_check_dtype(name, program->instructions[instruction->args[arity - 1]].dtype,
                                  tn_rows[code].kinds));
        }
        per_row[i] = reduced && !varies[i];
    }
    return TN_OK;
}

tn_status tn_infer_program(const char *name, const tn_program *program, tn_tensors inputs,
                           tn_tensor **outputs) {
    bool per_row[TN_MAX_INSTRUCTIONS];
    TN_TRY(check_program(name, program, inputs, per_row));
    for (int i = 0; i < program->output_count; i++) {
        tn_register value = program->outputs[i];
        tn_tensor *whole = outputs[i] =
            tn_infer_broadcast(name, inputs, program->instructions[value].dtype);
        if (whole && whole->rank && per_row[value]) {
            tn_dims shape;
            tn_dims_set(&shape, tn_shape_of(whole));
            shape.sizes[shape.rank - 1] = 1;
            outputs[i] = tn_tensor_new(name, tn_dims_ints(&shape), whole->dtype, NULL);
            tn_release(whole);
        }
        if (!outputs[i])
            return tn_raised();
    }
    return TN_OK;
}

tn_status tn_run_program(const char *name, const tn_program *program, tn_tensors inputs,
                         tn_tensor *const *outputs) {
    return tn_run(
        TN_PROGRAM_LAUNCH(name, program, inputs, (tn_tensors){outputs, program->output_count}));
}

tn_status tn_run_copy(const char *name, tn_tensor *target, tn_tensor *source) {
    tn_program program;
    tn_program_copy(&program, source->dtype, target->dtype);
    return tn_run_program(name, &program, TN_TENSORS(source), &target);
}

tn_status tn_run_zero(const char *name, tn_tensor *target) {
    tn_program program;
    tn_program_begin(&program, target->dtype);
    tn_emit_store(&program, tn_emit_constant(&program, 0, target->dtype));
    return tn_run_program(name, &program, (tn_tensors){NULL, 0}, &target);
}

static tn_status infer(const tn_call *call, tn_tensor **outputs) {
    return tn_infer_program(call->name, call->attrs, call->inputs, outputs);
}

/* One instruction as an op, on the tensors that stand for the registers before it. */
static tn_tensor *interpret(const tn_instruction *instruction, tn_tensor *const *registers,
                            tn_tensors inputs, tn_ints shape) {
    tn_tensor *args[3] = {NULL};
    for (int k = 0; k < tn_instruction_arity(instruction); k++)
        args[k] = registers[instruction->args[k]];
    tn_ints row = shape.count ? TN_AXES(-1) : TN_NO_AXES;
    switch (instruction->code) {
    case TN_LOAD:
        return tn_widened(inputs.values[instruction->args[0]]);
    case TN_CONSTANT:
        return tn_scalar(instruction->constant, tn_compute_dtype(instruction->dtype));
    case TN_INDEX:
        return shape.count ? tn_arange_numbers(tn_int(0), tn_int(shape.values[shape.count - 1]),
                                               tn_int(1), TN_I64)
                           : tn_scalar(0, TN_I64);
    case TN_CAST:
        return tn_widened(tn_astype(args[0], instruction->dtype));
    case TN_CONJ:
        return tn_conj(args[0]);
    case TN_ROW_SUM:
        return tn_sum(tn_in_shape(args[0], shape), row, true);
    case TN_ROW_MAX:
        return tn_max(tn_in_shape(args[0], shape), row, true);
    default:
        return tn_apply_row(instruction->code, args);
    }
}

/* `outputs` arrive as meta tensors, from `infer`. */
static void expand(const tn_call *call, tn_tensor **outputs) {
    const tn_program *program = call->attrs;
    tn_ints shape = tn_shape(tn_result(tn_infer_broadcast(call->name, call->inputs, TN_BOOL)));
    tn_tensor *registers[TN_MAX_INSTRUCTIONS];
    for (int i = 0; i < program->count; i++)
        registers[i] = interpret(&program->instructions[i], registers, call->inputs, shape);
    for (int i = 0; i < program->output_count; i++) {
        tn_tensor *value = tn_in_shape(tn_astype(registers[program->outputs[i]], outputs[i]->dtype),
                                       tn_shape(outputs[i]));
        bool own = !value->base && program->instructions[program->outputs[i]].code != TN_LOAD;
        outputs[i] = own ? value : tn_copy(value);
    }
}

static void batch(const tn_call *call, const bool *batched, int64_t size, tn_tensor **outputs) {
    bool scalars = tn_program_uses_rows(call->attrs);
    for (int i = 0; i < call->inputs.count; i++)
        scalars &= call->inputs.values[i]->rank == batched[i];
    if (!scalars) {
        tn_batch_broadcast(call, batched, size, outputs);
        return;
    }
    /* The batch must not be taken for the row. */
    tn_tensor *rows[TN_MAX_PROGRAM_INPUTS];
    for (int i = 0; i < call->inputs.count; i++)
        rows[i] = tn_unsqueeze(call->inputs.values[i], -1);
    tn_call padded = tn_call_on(call, rows);
    tn_apply_all(&padded, outputs);
    for (int i = 0; i < call->output_count; i++)
        outputs[i] = tn_select(outputs[i], -1, 0);
}

static const tn_op program_op = {.infer = infer,
                                 .primitive = TN_PRIMITIVE_PROGRAM,
                                 .in_place = ~0U,
                                 .expand = expand,
                                 .batch = batch};

static tn_call program_call(const char *name, const tn_program *program, tn_tensors inputs) {
    return (tn_call){&program_op,          name, inputs, program, tn_program_size(program),
                     program->output_count};
}

tn_tensor *tn_apply_program(const char *name, const tn_program *program, tn_tensors inputs) {
    tn_call call = program_call(name, program, inputs);
    return tn_apply(&call);
}

tn_status tn_apply_program_all(const char *name, const tn_program *program, tn_tensors inputs,
                               tn_tensor **outputs) {
    tn_call call = program_call(name, program, inputs);
    return tn_apply_all(&call, outputs);
}

tn_status tn_apply_program_into(const char *name, const tn_program *program, tn_tensors inputs,
                                tn_tensor *const *targets) {
    tn_call call = program_call(name, program, inputs);
    return tn_apply_into(&call, targets);
}
