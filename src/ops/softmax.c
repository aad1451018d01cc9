/* Softmax and its logarithm: kernel programs over rows, with programs for their derivatives too.
 * Rows that lie side by side in memory have a kernel on the CPU, and are reductions on a GPU. */
#include "ops/softmax.h"

#include "kernel/emit.h"
#include "kernel/norm.h"
#include "ops/program.h"
#include "ops/rules.h"

#include <float.h>

typedef struct {
    int32_t logarithm;
    int32_t masked; /* a row of -inf gives zeros */
} softmax_attrs;

static bool is_logarithm(const tn_call *call) {
    return ((const softmax_attrs *)call->attrs)->logarithm;
}

static void write_softmax(tn_program *program, const tn_call *call) {
    tn_dtype dtype = call->inputs.values[0]->dtype;
    tn_program_begin(program, tn_compute_dtype(dtype));
    tn_register x = tn_emit_load(program, 0, dtype);
    bool masked = ((const softmax_attrs *)call->attrs)->masked;
    tn_register largest =
        masked ? MAX(ROW_MAX(x), K(dtype == TN_F64 ? -DBL_MAX : -FLT_MAX)) : ROW_MAX(x);
    tn_register shifted = SUB(x, largest), power = EXP(shifted);
    tn_register total = masked ? MAX(ROW_SUM(power), K(1)) : ROW_SUM(power);
    tn_register y = is_logarithm(call) ? SUB(shifted, LOG(total)) : MUL(power, RECIPROCAL(total));
    tn_emit_store(program, CAST(y, dtype));
}

/* The result lies as its first input does, even if that is a broadcast. */
static tn_status infer_softmax(const tn_call *call, tn_tensor **outputs) {
    const tn_tensor *x = call->inputs.values[0];
    int64_t order[TN_MAX_RANK];
    tn_stride_order(tn_shape_of(x), x->strides, order);
    outputs[0] = tn_tensor_new(call->name, tn_shape_of(x), x->dtype, order);
    return outputs[0] ? TN_OK : tn_raised();
}

/* Whether the rows lie side by side in memory, and are enough for turning them round to cost more
 * than reducing columns does. */
static bool runs_across_memory(const tn_tensor *x, int axis) {
    int64_t order[TN_MAX_RANK], faster = 1;
    if (x->count < 4096)
        return false;
    tn_stride_order(tn_shape_of(x), x->strides, order);
    for (int i = x->rank - 1; order[i] != axis; i--)
        faster *= x->shape[order[i]];
    return faster >= (tn_device_of(x) == TN_CPU && x->shape[axis] >= 64 ? 8 : 16);
}

static bool suits_column_kernel(const tn_tensor *y) {
    return tn_device_of(y) == TN_CPU && !y->preference && runs_across_memory(y, y->rank - 1);
}

static tn_status run_columns(const tn_call *call, tn_tensor *const *outputs) {
    const tn_norm_params params = {.mode =
                                       call->inputs.count == 1 ? TN_SOFTMAX : TN_SOFTMAX_GRADIENT,
                                   .logarithm = is_logarithm(call)};
    return tn_run(&(tn_launch){
        TN_PRIMITIVE_NORM, call->name, &params, sizeof params, call->inputs, {outputs, 1}});
}

static tn_status run_softmax(const tn_call *call, tn_tensor *const *outputs) {
    if (!((const softmax_attrs *)call->attrs)->masked && suits_column_kernel(outputs[0]))
        return run_columns(call, outputs);
    tn_program program;
    write_softmax(&program, call);
    return tn_run_program(call->name, &program, call->inputs, outputs);
}

/* The Jacobian, or its transpose, times the seed. Only that of the logarithm is not symmetric. */
static tn_tensor *derive(const tn_call *call, tn_tensors result_and_seed, bool transposed) {
    tn_dtype dtype = result_and_seed.values[0]->dtype;
    tn_program room, *program = &room;
    tn_program_begin(program, tn_compute_dtype(dtype));
    tn_register y = tn_emit_load(program, 0, dtype), seed = tn_emit_load(program, 1, dtype), result;
    if (!is_logarithm(call))
        result = CHAIN(y, SUB(seed, ROW_SUM(CHAIN(seed, y))));
    else if (transposed)
        result = SUB(seed, CHAIN(EXP(y), ROW_SUM(seed)));
    else
        result = SUB(seed, ROW_SUM(CHAIN(seed, EXP(y))));
    tn_emit_store(program, CAST(result, dtype));
    return tn_apply_program(call->name, program, result_and_seed);
}

static void expand_gradient(const tn_call *call, tn_tensor **outputs) {
    outputs[0] = derive(call, call->inputs, true);
}

static void batch_gradient(const tn_call *call, const bool *batched, int64_t size,
                           tn_tensor **outputs) {
    (void)batched, (void)size;
    expand_gradient(call, outputs);
}

static const tn_op column_gradient_op = {
    .infer = infer_softmax, .run = run_columns, .expand = expand_gradient, .batch = batch_gradient};

static void vjp_softmax(const tn_rule *rule, tn_tensor **grads) {
    tn_tensor *y = rule->outputs[0], *seed = rule->seeds[0];
    const softmax_attrs *attrs = rule->call->attrs;
    grads[0] = suits_column_kernel(y) && tn_device_of(seed) == TN_CPU && !seed->preference
                   ? tn_apply(TN_CALL(&column_gradient_op, rule->call->name, attrs, y, seed))
                   : derive(rule->call, TN_TENSORS(y, seed), true);
}

static void jvp_softmax(const tn_rule *rule, tn_tensor **tangents) {
    tangents[0] = derive(rule->call, TN_TENSORS(rule->outputs[0], rule->seeds[0]), false);
}

static const tn_op softmax_op = {
    .infer = infer_softmax,
    .run = run_softmax,
    .saves = tn_saves_outputs,
    .vjp = vjp_softmax,
    .jvp = jvp_softmax,
    .batch = tn_batch_broadcast,
};

/* exp(x - largest), or the result, given the logarithm or reciprocal of the sum of that. */
static tn_tensor *shifted_step(const char *op, tn_tensor *x, tn_tensor *largest, tn_tensor *factor,
                               softmax_attrs attrs) {
    tn_program room, *program = &room;
    tn_program_begin(program, tn_compute_dtype(x->dtype));
    tn_register value = CAST(tn_emit_load(program, 0, x->dtype), program->dtype);
    tn_register shifted = SUB(value, CAST(tn_emit_load(program, 1, x->dtype), program->dtype));
    if (!factor) {
        tn_emit_store(program, EXP(shifted));
        return tn_apply_program(op, program, TN_TENSORS(x, largest));
    }
    tn_register other = tn_emit_load(program, 2, program->dtype);
    tn_emit_store(program,
                  CAST(attrs.logarithm ? SUB(shifted, other) : MUL(EXP(shifted), other), x->dtype));
    return tn_apply_program(op, program, TN_TENSORS(x, largest, factor));
}

/* The result does not depend on the shift, so that is a constant. The powers are dropped before the
 * result is made, which can then take their place in the cache. */
static tn_tensor *softmax_by_reductions(const char *op, tn_tensor *x, int axis,
                                        softmax_attrs attrs) {
    tn_tensor *largest = tn_max(tn_detach(x), TN_AXES(axis), true);
    tn_scope_begin();
    tn_tensor *total =
        tn_scope_end_with(tn_sum(shifted_step(op, x, largest, NULL, attrs), TN_AXES(axis), true));
    return shifted_step(op, x, largest, attrs.logarithm ? tn_log(total) : tn_reciprocal(total),
                        attrs);
}

static tn_tensor *softmax(const char *op, tn_tensor *x, int axis, softmax_attrs attrs) {
    TN_REQUIRE(op, x);
    if (tn_check_dtype(op, x->dtype, TN_KIND_FLOAT) || tn_check_axis(op, &axis, x->rank))
        return tn_failure();
    tn_scope_begin();
    if (tn_device_of(x) != TN_CPU && runs_across_memory(x, axis))
        return tn_scope_end_with(softmax_by_reductions(op, x, axis, attrs));
    if (axis == x->rank - 1)
        return tn_scope_end_with(tn_apply(TN_CALL(&softmax_op, op, &attrs, x)));
    tn_tensor *rows = tn_apply(TN_CALL(&softmax_op, op, &attrs, tn_swapaxes(x, axis, -1)));
    return tn_scope_end_with(tn_swapaxes(rows, axis, -1));
}

tn_tensor *tn_softmax(tn_tensor *x, int axis) {
    return softmax("softmax", x, axis, (softmax_attrs){.logarithm = false});
}

tn_tensor *tn_log_softmax(tn_tensor *x, int axis) {
    return softmax("log_softmax", x, axis, (softmax_attrs){.logarithm = true});
}

tn_tensor *tn_masked_softmax(const char *op, tn_tensor *x) {
    const softmax_attrs attrs = {.masked = true};
    return tn_apply(TN_CALL(&softmax_op, op, &attrs, x));
}
