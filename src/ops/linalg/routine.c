/* The primitive of linear algebra as an op, and the checks that run with it. */
#include "ops/linalg/routine.h"

#include "graph/level.h"
#include "ops/program.h"

tn_status tn_check_axes_of_matrix(const char *op, tn_tensor *x, bool square) {
    TN_TRY(tn_check_tensors(op, TN_TENSORS(x)));
    if (x->rank < 2)
        return tn_fail(TN_ERROR_WRONG_RANK, op, "shape %s needs two axes to hold a matrix",
                       TN_SHAPE_TEXT(x));
    if (square && x->shape[x->rank - 2] != x->shape[x->rank - 1])
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, op, "the matrices of shape %s are not square",
                       TN_SHAPE_TEXT(x));
    return TN_OK;
}

tn_status tn_check_matrices(const char *op, tn_tensor *x, bool square) {
    TN_TRY(tn_check_axes_of_matrix(op, x, square));
    if (!tn_isdtype(x->dtype, 1 << TN_F32 | 1 << TN_F64 | TN_KIND_COMPLEX))
        return tn_fail(TN_ERROR_UNSUPPORTED_DTYPE, op,
                       "dtype %s is not f32, f64, c64 or c128; convert it with tn_astype",
                       tn_dtype_name(x->dtype));
    return TN_OK;
}

static tn_status batch_shape(const char *op, const tn_tensor *a, const tn_tensor *b,
                             tn_dims *shape) {
    tn_dims_set(shape, (tn_ints){a->shape, a->rank - 2});
    if (b && b->rank > 2 && tn_broadcast_into(op, shape, (tn_ints){b->shape, b->rank - 2}))
        return tn_add_context("the batch axes of %s and %s", TN_SHAPE_TEXT(a), TN_SHAPE_TEXT(b));
    return TN_OK;
}

tn_status tn_check_system(const char *op, tn_tensor *a, tn_tensor *b, bool square,
                          tn_dtype *dtype) {
    TN_TRY(tn_check_matrices(op, a, square));
    TN_TRY(tn_check_tensors(op, TN_TENSORS(b)));
    if (tn_real_dtype(a->dtype) != tn_real_dtype(b->dtype))
        return tn_check_same_dtype(op, a->dtype, b->dtype);
    *dtype = is_complex(a) ? a->dtype : b->dtype;
    if (b->rank == 0 || b->shape[b->rank == 1 ? 0 : b->rank - 2] != a->shape[a->rank - 2])
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, op,
                       "shapes %s and %s do not fit: the second must be [%lld] or [..., %lld, r]",
                       TN_SHAPE_TEXT(a), TN_SHAPE_TEXT(b), (long long)a->shape[a->rank - 2],
                       (long long)a->shape[a->rank - 2]);
    tn_dims shape;
    return batch_shape(op, a, b, &shape);
}

void tn_linalg_begin(const tn_tensor *x) {
    tn_scope_begin();
    tn_use_device(tn_device_of(x));
    tn_this_thread.modes.autocast = 0;
}

tn_status tn_linalg_end(tn_tensors results, tn_tensor **const *pointers) {
    tn_tensor *kept[TN_MAX_OUTPUTS];
    for (int i = 0; i < results.count; i++)
        kept[i] = results.values && pointers[i] ? results.values[i] : NULL;
    tn_status status = tn_scope_end_with_tensors(kept, results.count);
    for (int i = 0; i < results.count; i++)
        if (pointers[i])
            *pointers[i] = kept[i];
    return status;
}

enum { NO_AXIS = -1 };

static tn_tensor *new_output(const tn_call *call, tn_dims shape, int64_t rows, int64_t columns,
                             tn_dtype dtype) {
    shape.sizes[shape.rank++] = rows;
    if (columns != NO_AXIS)
        shape.sizes[shape.rank++] = columns;
    return tn_tensor_new(call->name, tn_dims_ints(&shape), dtype, NULL);
}

tn_status tn_infer_linalg(const tn_call *call, tn_tensor **outputs) {
    const tn_linalg_params *params = call->attrs;
    const tn_tensor *a = call->inputs.values[0];
    const tn_tensor *b = params->routine <= TN_LINALG_SUBSTITUTE ? call->inputs.values[1] : NULL;
    tn_dims batch;
    TN_TRY(batch_shape(call->name, a, b, &batch));
    int64_t m = a->shape[a->rank - 2], n = a->shape[a->rank - 1], k = tn_least(m, n);
    int64_t left = params->complete ? m : k, right = params->complete ? n : k;
    tn_dtype same = a->dtype, real = tn_real_dtype(same), complex = tn_complex_dtype(same);
    typedef struct {
        int64_t rows, columns;
        tn_dtype dtype;
    } form;
    const form forms[TN_LINALG_CHECK][3] = {
        [TN_LINALG_PIVOTS] = {{n, NO_AXIS, same}},
        [TN_LINALG_LU] = {{m, NO_AXIS, TN_I64}, {m, k, same}, {k, n, same}},
        [TN_LINALG_QR] = {{m, left, same}, {left, n, same}},
        [TN_LINALG_EIGH] = {{n, NO_AXIS, real}, {n, n, same}},
        [TN_LINALG_SVD] = {{k, NO_AXIS, real}, {m, left, same}, {right, n, same}},
        [TN_LINALG_EIG] = {{n, NO_AXIS, complex}, {n, n, complex}}};
    for (int i = 0; i < call->output_count; i++) {
        form f = forms[params->routine][i];
        if (f.dtype == TN_BOOL) /* not listed, so like the last matrix that it is given */
            f = (form){m, b ? b->shape[b->rank - 1] : n, same};
        if (!(outputs[i] = new_output(call, batch, f.rows, f.columns, f.dtype)))
            return tn_raised();
    }
    return TN_OK;
}

void tn_batch_linalg(const tn_call *call, const bool *batched, int64_t size, tn_tensor **outputs) {
    tn_tensor *inputs[TN_MAX_OUTPUTS];
    for (int i = 0; i < call->inputs.count; i++)
        inputs[i] = tn_with_batch(call->inputs.values[i], batched[i], size);
    tn_call whole = tn_call_on(call, inputs);
    tn_apply_all(&whole, outputs);
}

unsigned tn_saves_first_input(const tn_call *call, const bool *wanted) {
    (void)call, (void)wanted;
    return TN_SAVE_INPUT(0);
}

unsigned tn_saves_everything(const tn_call *call, const bool *wanted) {
    (void)wanted;
    return TN_SAVE_OUTPUTS | (TN_SAVE_INPUT(call->inputs.count) - 1);
}

void tn_apply_linalg(const tn_op *op, const char *name, tn_linalg_params params, tn_tensors inputs,
                     tn_tensor **outputs, int count) {
    tn_apply_all(&(tn_call){op, name, inputs, &params, sizeof params, count}, outputs);
}

tn_tensor *tn_linalg_result(const tn_op *op, const char *name, tn_linalg_params params,
                            tn_tensors inputs) {
    return tn_apply(&(tn_call){op, name, inputs, &params, sizeof params, 1});
}

static const tn_op plain_op = {TN_LINALG_OP};

tn_tensor *tn_plain_routine(const char *name, tn_linalg_routine routine, tn_tensors inputs) {
    return tn_linalg_result(&plain_op, name, (tn_linalg_params){.routine = routine}, inputs);
}

void tn_plain_factors(const char *name, tn_linalg_params params, tn_tensor *x, tn_tensor **outputs,
                      int count) {
    tn_apply_linalg(&plain_op, name, params, TN_TENSORS(x), outputs, count);
}

static tn_status infer_like(const tn_call *call, const tn_tensor *shaped, tn_dtype dtype,
                            tn_tensor **outputs) {
    outputs[0] = tn_tensor_new(call->name, tn_shape_of(shaped), dtype, NULL);
    return outputs[0] ? TN_OK : tn_raised();
}

tn_status tn_infer_stand_in(const tn_call *call, tn_tensor **outputs) {
    tn_tensor *const *values = call->inputs.values + 1;
    for (int i = 0; i < call->output_count; i++)
        TN_TRY(infer_like(call, values[i], values[i]->dtype, outputs + i));
    return TN_OK;
}

tn_status tn_run_stand_in(const tn_call *call, tn_tensor *const *outputs) {
    for (int i = 0; i < call->output_count; i++)
        TN_TRY(tn_run_copy(call->name, outputs[i], call->inputs.values[1 + i]));
    return TN_OK;
}

static void stepwise_vjp(const tn_rule *rule, tn_tensor **grads) {
    (void)rule;
    grads[0] = NULL; /* zero */
}

static void stepwise_jvp(const tn_rule *rule, tn_tensor **tangents) {
    tangents[0] = tn_zeros_like(rule->outputs[0]);
}

tn_tensor *tn_stepwise(const char *name, tn_tensor *x, tn_tensor *value) {
    static const tn_op op = {TN_STAND_IN_OP, .vjp = stepwise_vjp, .jvp = stepwise_jvp};
    return tn_is_differentiated(x)
               ? tn_linalg_result(&op, name, (tn_linalg_params){0}, TN_TENSORS(x, value))
               : value;
}

bool tn_is_differentiated(tn_tensor *x) {
    for (; x && !x->error && (x = tn_current("linalg", x)); x = x->inner)
        if (x->tangent || (x->node && tn_records(x->level)))
            return true;
    return false;
}

bool tn_may_have(tn_tensor *flags) {
    return !flags->error && (!tn_is_readable(flags) || tn_item(tn_any(flags, TN_ALL_AXES, false)));
}

/* A check's inputs are a flag for each matrix and, if it is deferred, what it watches. */
static tn_status infer_check(const tn_call *call, tn_tensor **outputs) {
    tn_dtype dtype = call->inputs.values[call->inputs.count - 1]->dtype;
    return infer_like(call, call->inputs.values[0], tn_real_dtype(dtype), outputs);
}

static void check_now(const tn_rule *rule, tn_tensor **derivatives) {
    (void)derivatives;
    tn_refuse(rule->call->name, TN_MATRIX_FIRST_ORDER_ONLY, as_1_by_1(rule->inputs[0]));
}

static const tn_op check_op = {.infer = infer_check,
                               .primitive = TN_PRIMITIVE_LINALG,
                               .saves = tn_saves_first_input,
                               .vjp = check_now,
                               .jvp = check_now,
                               .batch = tn_batch_linalg};

void tn_refuse(const char *name, tn_matrix_fault fault, tn_tensor *where) {
    tn_linalg_result(&check_op, name,
                     (tn_linalg_params){.routine = TN_LINALG_CHECK, .fault = fault},
                     TN_TENSORS(tn_any(where, MATRIX_AXES, false)));
}

tn_tensor *tn_first_order_only(const char *name, tn_tensor *derivative, tn_tensor *source,
                               tn_tensor *where) {
    tn_tensor *flags = tn_any(where, MATRIX_AXES, false);
    tn_linalg_params params = {.routine = TN_LINALG_CHECK, .deferred = true};
    tn_tensor *zeros = tn_linalg_result(&check_op, name, params, TN_TENSORS(flags, source));
    return tn_add(derivative, as_1_by_1(zeros));
}
