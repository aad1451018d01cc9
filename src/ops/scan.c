/* Running sums and products, and differences. The derivative of a running product is a linear
 * recurrence, and so is that of a recurrence: nothing divides, so zeros are no special case. */
#include "graph/write.h"
#include "ops/reduce.h"
#include "ops/rules.h"

enum { WORTH_SAVING_A_COPY = 1024 };

static const tn_op scan_op;

static tn_status infer_scan(const tn_call *call, tn_tensor **outputs) {
    const tn_tensor *x = call->inputs.values[0];
    int64_t order[TN_MAX_RANK];
    tn_stride_order(tn_shape_of(x), x->strides, order);
    outputs[0] = tn_tensor_new(call->name, tn_shape_of(x), tn_sum_dtype(x->dtype), order);
    return outputs[0] ? TN_OK : tn_raised();
}

/* `x` after one entry of `value` along an axis. */
static tn_tensor *with_initial(tn_tensor *x, int axis, int value) {
    TN_REQUIRE("concat", x);
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(x));
    shape.sizes[axis] = 1;
    tn_tensor *initial = tn_broadcast_to(tn_scalar_like(x, value), tn_dims_ints(&shape));
    return tn_concat(TN_TENSORS(initial, x), axis);
}

/* Each entry's predecessor, and `value` for the first. */
static tn_tensor *previous(tn_tensor *x, int axis, int value) {
    return tn_slice(with_initial(x, axis, value), axis, 0, -1, 1);
}

/* y[i] = x[i] + factors[i] * y[i - 1], where NULL stands for factors of 1. */
static tn_tensor *recur(const char *name, tn_tensor *x, tn_tensor *factors, int axis) {
    tn_scan_params params = {factors ? TN_SCAN_AFFINE : TN_SCAN_SUM, axis};
    return tn_apply(factors ? TN_CALL(&scan_op, name, &params, x, factors)
                            : TN_CALL(&scan_op, name, &params, x));
}

/* The input that multiplies the previous result: a product's only one, or none in a sum. */
static int factor_input(const tn_scan_params *params) {
    return params->kind == TN_SCAN_PROD ? 0 : params->kind == TN_SCAN_AFFINE ? 1 : -1;
}

/* What each factor multiplies. */
static tn_tensor *multiplicands(const tn_rule *rule) {
    const tn_scan_params *params = rule->call->attrs;
    return previous(rule->outputs[0], params->axis, params->kind == TN_SCAN_PROD);
}

static unsigned saves_scan(const tn_call *call, const bool *wanted) {
    int factor = factor_input(call->attrs);
    return factor < 0 ? 0 : TN_SAVE_INPUT(factor) | (wanted[factor] ? TN_SAVE_OUTPUTS : 0);
}

static void vjp_scan(const tn_rule *rule, tn_tensor **grads) {
    const tn_scan_params *params = rule->call->attrs;
    int factor = factor_input(params), axis = params->axis;
    tn_tensor *backward_factors =
        factor < 0 ? NULL
                   : previous(tn_flip(tn_conj(rule->inputs[factor]), TN_AXES(axis)), axis, 0);
    tn_tensor *flipped = tn_flip(rule->seeds[0], TN_AXES(axis));
    tn_tensor *totals =
        tn_flip(recur(rule->call->name, flipped, backward_factors, axis), TN_AXES(axis));
    if (factor != 0 && rule->wanted[0])
        grads[0] = totals;
    if (factor >= 0 && rule->wanted[factor])
        grads[factor] = tn_chain(totals, tn_conj(multiplicands(rule)));
}

static void jvp_scan(const tn_rule *rule, tn_tensor **tangents) {
    const tn_scan_params *params = rule->call->attrs;
    int factor = factor_input(params);
    tn_tensor *terms = factor != 0 ? rule->seeds[0] : NULL;
    if (factor >= 0 && rule->seeds[factor])
        terms = tn_add_terms(terms, tn_chain(rule->seeds[factor], multiplicands(rule)));
    tangents[0] =
        recur(rule->call->name, terms, factor < 0 ? NULL : rule->inputs[factor], params->axis);
}

static void batch_scan(const tn_call *call, const bool *batched, int64_t size,
                       tn_tensor **outputs) {
    tn_scan_params params = *(const tn_scan_params *)call->attrs;
    params.axis++;
    tn_tensor *inputs[2];
    for (int i = 0; i < call->inputs.count; i++)
        inputs[i] = tn_with_batch(call->inputs.values[i], batched[i], size);
    tn_call whole = tn_call_on(call, inputs);
    whole.attrs = &params;
    outputs[0] = tn_apply(&whole);
}

static const tn_op scan_op = {
    .infer = infer_scan,
    .primitive = TN_PRIMITIVE_SCAN,
    .saves = saves_scan,
    .vjp = vjp_scan,
    .jvp = jvp_scan,
    .batch = batch_scan,
};

/* A scan on the CPU behind an initial entry, written straight into its place. */
static tn_tensor *scan_behind(const char *op, tn_scan_params params, tn_tensor *x) {
    tn_dims shape;
    int64_t order[TN_MAX_RANK];
    tn_dims_set(&shape, tn_shape_of(x));
    tn_stride_order(tn_shape_of(x), x->strides, order);
    shape.sizes[params.axis]++;
    tn_tensor *y =
        tn_result(tn_tensor_alloc(op, tn_dims_ints(&shape), tn_sum_dtype(x->dtype), order));
    tn_fill_number_(tn_slice(y, params.axis, 0, 1, 1), tn_int(params.kind == TN_SCAN_PROD));
    tn_tensor *rest = tn_slice(y, params.axis, 1, TN_NONE, 1);
    return rest->error || tn_apply_into(TN_CALL(&scan_op, op, &params, x), &rest) ? tn_failure()
                                                                                  : y;
}

static tn_tensor *cumulate(const char *op, tn_scan_kind kind, tn_tensor *x, int axis,
                           bool include_initial) {
    TN_REQUIRE(op, x);
    if (tn_check_axis(op, &axis, x->rank))
        return tn_failure();
    tn_scope_begin();
    tn_scan_params params = {kind, axis};
    if (include_initial && x->count >= WORTH_SAVING_A_COPY && x->shape[axis] < INT64_MAX &&
        tn_may_load_directly(x))
        return tn_scope_end_with(scan_behind(op, params, x));
    tn_tensor *y = tn_apply(TN_CALL(&scan_op, op, &params, x));
    return tn_scope_end_with(include_initial ? with_initial(y, axis, kind == TN_SCAN_PROD) : y);
}

tn_tensor *tn_cumulative_sum(tn_tensor *x, int axis, bool include_initial) {
    return cumulate("cumulative_sum", TN_SCAN_SUM, x, axis, include_initial);
}

tn_tensor *tn_cumulative_prod(tn_tensor *x, int axis, bool include_initial) {
    return cumulate("cumulative_prod", TN_SCAN_PROD, x, axis, include_initial);
}

static tn_tensor *difference(tn_tensor *x, int axis) {
    tn_tensor *later = tn_slice(x, axis, 1, TN_NONE, 1), *earlier = tn_slice(x, axis, 0, -1, 1);
    return x->dtype == TN_BOOL ? tn_not_equal(later, earlier) : tn_subtract(later, earlier);
}

tn_tensor *tn_diff(tn_tensor *x, int axis, int64_t n, tn_tensor *prepend, tn_tensor *append) {
    TN_REQUIRE("diff", x, prepend ? prepend : x, append ? append : x);
    if (tn_check_axis("diff", &axis, x->rank))
        return tn_failure();
    if (n < 0)
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "diff", "n must not be negative, but is %lld",
                               (long long)n);
    tn_scope_begin();
    tn_tensor *parts[] = {prepend, x, append};
    tn_tensors joined = {parts + !prepend, 3 - !prepend - !append};
    tn_tensor *y = tn_retain(joined.count > 1 ? tn_concat(joined, axis) : n ? x : tn_copy(x));
    /* With no values, the axis may be longer than any loop can be. One step gives the shape. */
    if (n > 1 && !y->error && (!y->storage || y->count == 0)) {
        tn_assign(&y, tn_slice(y, axis, n - 1, TN_NONE, 1));
        n = 1;
    }
    for (; n > 0 && !y->error && y->shape[axis] > 0; n--) {
        tn_scope_begin();
        tn_tensor *next = tn_claim(tn_scope_end_with(difference(y, axis)));
        tn_release(y);
        y = next;
    }
    return tn_scope_end_with(tn_result(y));
}
