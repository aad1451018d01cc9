/* The reduction ops and their derivatives. */
#include "ops/reduce.h"

#include "graph/write.h"
#include "ops/fused.h"
#include "ops/rules.h"
#include "ops/view.h"

tn_status tn_check_reduction(const char *op, tn_tensor *x, unsigned kinds, tn_ints axes,
                             uint64_t *mask) {
    TN_TRY(tn_check_tensors(op, TN_TENSORS(x)));
    TN_TRY(tn_check_dtype(op, x->dtype, kinds));
    return tn_check_axes(op, axes, x->rank, mask);
}

tn_status tn_check_not_empty(const char *op, const tn_tensor *x, uint64_t axes) {
    for (int i = 0; i < x->rank; i++)
        if (axes >> i & 1 && x->shape[i] == 0)
            return tn_fail(TN_ERROR_EMPTY_INPUT, op,
                           "axis %d of shape %s is empty, so there is no %s", i, TN_SHAPE_TEXT(x),
                           op);
    return TN_OK;
}

int64_t tn_reduced_count(const tn_tensor *x, uint64_t axes) {
    uint64_t count = 1; /* may wrap only where another axis is empty, and there is no result */
    for (int i = 0; i < x->rank; i++)
        if (axes >> i & 1)
            count *= (uint64_t)x->shape[i];
    return (int64_t)count;
}

void tn_reduced_shape(const tn_tensor *x, uint64_t axes, bool keepdims, tn_dims *shape) {
    shape->rank = 0;
    for (int i = 0; i < x->rank; i++)
        if (!(axes >> i & 1))
            shape->sizes[shape->rank++] = x->shape[i];
        else if (keepdims)
            shape->sizes[shape->rank++] = 1;
}

/* The last places of `rank`, one for each of the axes. */
static void last_places(int rank, uint64_t axes, tn_dims *places) {
    places->rank = __builtin_popcountll(axes);
    for (int i = 0; i < places->rank; i++)
        places->sizes[i] = rank - places->rank + i;
}

static tn_tensor *move_axes_last(tn_tensor *x, uint64_t axes) {
    tn_dims source, places;
    tn_axes_of_mask(axes, &source);
    last_places(x->rank, axes, &places);
    return tn_moveaxis(x, tn_dims_ints(&source), tn_dims_ints(&places));
}

tn_tensor *tn_merge_axes_last(tn_tensor *x, uint64_t axes) {
    if (!axes)
        return tn_unsqueeze(x, -1);
    return tn_flatten(move_axes_last(x, axes), x->rank - __builtin_popcountll(axes), -1);
}

/* The results keep the order that their axes have in the input's memory. */
static tn_status infer_reduce(const tn_call *call, tn_tensor **outputs) {
    const tn_reduce_params *params = call->attrs;
    const tn_tensor *x = call->inputs.values[0];
    tn_dims shape;
    tn_reduced_shape(x, params->axes, params->keepdims, &shape);
    int64_t strides[TN_MAX_RANK], order[TN_MAX_RANK];
    if (shape.rank > 1) {
        for (int i = 0, kept = 0; i < x->rank; i++)
            if (params->keepdims || !(params->axes >> i & 1))
                strides[kept++] = x->strides[i];
        tn_stride_order(tn_dims_ints(&shape), strides, order);
    }
    outputs[0] = tn_tensor_new(call->name, tn_dims_ints(&shape), params->dtype,
                               shape.rank > 1 ? order : NULL);
    return outputs[0] ? TN_OK : tn_raised();
}

/* A view that repeats each of `results` over the input elements that went into it. */
static tn_tensor *spread(const tn_rule *rule, tn_tensor *results) {
    TN_REQUIRE(rule->call->name, results);
    const tn_reduce_params *params = rule->call->attrs;
    const tn_tensor *x = rule->inputs[0];
    tn_map map;
    tn_map_begin(&map, tn_shape_of(results));
    for (int i = 0, source = 0; i < x->rank; i++) {
        bool reduced = params->axes >> i & 1;
        if (reduced)
            tn_map_add(&map, -1, x->shape[i], 0);
        else
            tn_map_keep(&map, source);
        source += !reduced || params->keepdims;
    }
    return tn_apply_map("broadcast_to", results, &map);
}

/* The sum of `t` over the call's axes, divided by `divisor`. */
static tn_tensor *sum_over(const tn_rule *rule, tn_tensor *t, double divisor, tn_dtype dtype) {
    tn_reduce_params params = *(const tn_reduce_params *)rule->call->attrs;
    params.kind = TN_REDUCE_SUM;
    params.divisor = divisor;
    params.dtype = dtype;
    return tn_reduce(rule->call->name, t, params);
}

/* Each element's part in a maximum or minimum: ties have equal parts. */
static tn_tensor *shares(const tn_rule *rule, tn_dtype dtype) {
    tn_tensor *x = rule->inputs[0];
    tn_tensor *chosen = tn_logical_or(tn_equal(x, spread(rule, rule->outputs[0])), tn_isnan(x));
    tn_tensor *share = tn_reciprocal(sum_over(rule, chosen, 1, dtype));
    return tn_where(chosen, spread(rule, share), tn_scalar(0, dtype));
}

/* The product of the elements before each, along the last axis. */
static tn_tensor *product_before(tn_tensor *x) {
    return tn_slice(tn_cumulative_prod(x, -1, true), -1, 0, -1, 1);
}

/* For each element the product of the others: found without dividing, so right with zeros. */
static tn_tensor *product_of_others(tn_tensor *x, uint64_t axes) {
    TN_REQUIRE("prod", x);
    if (!axes)
        return tn_ones_like(x);
    tn_tensor *rows = tn_merge_axes_last(x, axes);
    tn_tensor *after = tn_flip(product_before(tn_flip(rows, TN_AXES(-1))), TN_AXES(-1));
    tn_tensor *others = tn_multiply(product_before(rows), after);
    tn_dims places, destination;
    last_places(x->rank, axes, &places);
    tn_axes_of_mask(axes, &destination);
    return tn_moveaxis(tn_reshape(others, tn_shape(move_axes_last(x, axes))), tn_dims_ints(&places),
                       tn_dims_ints(&destination));
}

/* The same by dividing, which is right where every product is a normal number; else NULL. That
 * takes reading them, which would stall a GPU. */
static tn_tensor *quotient_of_product(const tn_rule *rule, tn_tensor *x) {
    tn_reduce_params params = *(const tn_reduce_params *)rule->call->attrs;
    if (tn_device_of(x) != TN_CPU || !tn_is_readable(x))
        return NULL;
    params.dtype = x->dtype;
    tn_tensor *product = tn_reduce(rule->call->name, x, params), *value = tn_detach(product);
    /* 4 over a subnormal number overflows. */
    tn_tensor *normal = tn_isfinite(tn_add(value, tn_divide(tn_scalar_like(x, 4), value)));
    if (!tn_is_readable(normal) || tn_item(tn_all(normal, TN_ALL_AXES, false)) != 1)
        return NULL;
    return tn_divide(spread(rule, product), x);
}

/* The derivative of a result by each of its elements, before the divisor, in `dtype`. */
static tn_tensor *partials(const tn_rule *rule, tn_dtype dtype) {
    const tn_reduce_params *params = rule->call->attrs;
    if (params->kind == TN_REDUCE_MAX || params->kind == TN_REDUCE_MIN)
        return shares(rule, dtype);
    tn_tensor *x = tn_astype(rule->inputs[0], dtype);
    if (params->kind == TN_REDUCE_PROD) {
        tn_tensor *quotient = quotient_of_product(rule, x);
        return quotient ? quotient : product_of_others(x, params->axes);
    }
    double count = (double)tn_reduced_count(rule->inputs[0], params->axes);
    return tn_subtract(x, spread(rule, sum_over(rule, x, count, dtype)));
}

/* The call's divisor, with the 2 of a square's derivative. */
static double derivative_divisor(const tn_reduce_params *params) {
    return params->kind == TN_REDUCE_SQUARES ? params->divisor / 2 : params->divisor;
}

static unsigned saves_reduce(const tn_call *call, const bool *wanted) {
    (void)wanted;
    tn_reduce_kind kind = ((const tn_reduce_params *)call->attrs)->kind;
    if (kind == TN_REDUCE_MAX || kind == TN_REDUCE_MIN)
        return TN_SAVE_INPUT(0) | TN_SAVE_OUTPUTS;
    return kind == TN_REDUCE_SUM ? 0 : TN_SAVE_INPUT(0);
}

/* The seed times each element's distance from the mean, in one pass. */
static tn_tensor *pull_back_squares(const tn_rule *rule, tn_tensor *seed, tn_dtype dtype) {
    enum { X, SEED, MEAN };
    tn_tensor *x = rule->inputs[0];
    double count = (double)tn_reduced_count(x, ((const tn_reduce_params *)rule->call->attrs)->axes);
    tn_tensors inputs = TN_TENSORS(x, spread(rule, tn_astype(seed, dtype)),
                                   spread(rule, sum_over(rule, x, count, dtype)));
    tn_program room, *program = &room;
    tn_begin_formula(program, inputs);
    tn_emit_store(program, CAST(CHAIN(SEED, SUB(CAST(X, dtype), MEAN)), x->dtype));
    return tn_apply_program(rule->call->name, program, inputs);
}

static void vjp_reduce(const tn_rule *rule, tn_tensor **grads) {
    const tn_reduce_params *params = rule->call->attrs;
    tn_dtype dtype = tn_compute_dtype(params->dtype);
    tn_tensor *seed = rule->seeds[0];
    if (derivative_divisor(params) != 1)
        seed = tn_divide(tn_astype(seed, dtype), tn_scalar(derivative_divisor(params), dtype));
    if (params->kind == TN_REDUCE_SUM)
        grads[0] = spread(rule, tn_astype(seed, rule->inputs[0]->dtype));
    else if (params->kind == TN_REDUCE_SQUARES)
        grads[0] = pull_back_squares(rule, seed, dtype);
    else
        grads[0] = tn_chain(spread(rule, tn_astype(seed, dtype)), tn_conj(partials(rule, dtype)));
}

static void jvp_reduce(const tn_rule *rule, tn_tensor **tangents) {
    const tn_reduce_params *params = rule->call->attrs;
    tn_dtype dtype = tn_compute_dtype(params->dtype);
    tn_tensor *terms = rule->seeds[0];
    if (params->kind != TN_REDUCE_SUM)
        terms = tn_chain(tn_astype(terms, dtype), partials(rule, dtype));
    tangents[0] = sum_over(rule, terms, derivative_divisor(params), params->dtype);
}

static void batch_reduce(const tn_call *call, const bool *batched, int64_t size,
                         tn_tensor **outputs) {
    (void)batched, (void)size;
    tn_reduce_params params = *(const tn_reduce_params *)call->attrs;
    params.axes <<= 1;
    outputs[0] = tn_apply(TN_CALL(call->op, call->name, &params, call->inputs.values[0]));
}

static const tn_op reduce_op = {
    .infer = infer_reduce,
    .primitive = TN_PRIMITIVE_REDUCE,
    .saves = saves_reduce,
    .vjp = vjp_reduce,
    .jvp = jvp_reduce,
    .batch = batch_reduce,
};

static const tn_op arg_reduce_op = {
    .infer = infer_reduce,
    .primitive = TN_PRIMITIVE_ARG_REDUCE,
    .batch = batch_reduce,
};

tn_tensor *tn_reduce(const char *op, tn_tensor *x, tn_reduce_params params) {
    return tn_apply(TN_CALL(&reduce_op, op, &params, x));
}

tn_tensor *tn_reduce_cast(const char *op, tn_tensor *x, tn_dtype dtype, tn_reduce_params params) {
    if (x->dtype == dtype || !tn_may_load_directly(x))
        return tn_reduce(op, x->dtype == dtype ? x : tn_astype(x, dtype), params);
    params.cast = dtype == TN_BOOL ? TN_CAST_TO_BOOL : TN_CAST_TO_OUTPUT;
    return tn_reduce(op, x, params);
}

static tn_tensor *reduce_into(const char *op, tn_reduce_kind kind, tn_dtype dtype, tn_tensor *x,
                              tn_ints axes, bool keepdims) {
    tn_reduce_params params = {.divisor = 1, .kind = kind, .dtype = dtype, .keepdims = keepdims};
    if (tn_check_reduction(op, x, TN_KIND_ANY, axes, &params.axes))
        return tn_failure();
    return tn_reduce(op, x, params);
}

tn_tensor *tn_sum(tn_tensor *x, tn_ints axes, bool keepdims) {
    return reduce_into("sum", TN_REDUCE_SUM, tn_sum_dtype(tn_dtype_of(x)), x, axes, keepdims);
}

tn_tensor *tn_prod(tn_tensor *x, tn_ints axes, bool keepdims) {
    return reduce_into("prod", TN_REDUCE_PROD, tn_sum_dtype(tn_dtype_of(x)), x, axes, keepdims);
}

tn_tensor *tn_any(tn_tensor *x, tn_ints axes, bool keepdims) {
    return reduce_into("any", TN_REDUCE_MAX, TN_BOOL, x, axes, keepdims);
}

tn_tensor *tn_all(tn_tensor *x, tn_ints axes, bool keepdims) {
    return reduce_into("all", TN_REDUCE_MIN, TN_BOOL, x, axes, keepdims);
}

tn_tensor *tn_count_nonzero(tn_tensor *x, tn_ints axes, bool keepdims) {
    tn_reduce_params params = {
        .divisor = 1, .kind = TN_REDUCE_SUM, .dtype = TN_I64, .keepdims = keepdims};
    if (tn_check_reduction("count_nonzero", x, TN_KIND_ANY, axes, &params.axes))
        return tn_failure();
    tn_scope_begin();
    return tn_scope_end_with(tn_reduce_cast("count_nonzero", x, TN_BOOL, params));
}

static tn_status check_extreme(const char *op, tn_tensor *x, tn_ints axes, uint64_t *mask) {
    TN_TRY(tn_check_reduction(op, x, TN_KIND_BOOL | TN_KIND_REAL, axes, mask));
    return tn_check_not_empty(op, x, *mask);
}

static tn_tensor *extreme(const char *op, tn_reduce_kind kind, tn_tensor *x, tn_ints axes,
                          bool keepdims) {
    uint64_t mask;
    if (check_extreme(op, x, axes, &mask))
        return tn_failure();
    return tn_reduce(op, x, (tn_reduce_params){mask, 1, kind, x->dtype, .keepdims = keepdims});
}

tn_tensor *tn_max(tn_tensor *x, tn_ints axes, bool keepdims) {
    return extreme("max", TN_REDUCE_MAX, x, axes, keepdims);
}

tn_tensor *tn_min(tn_tensor *x, tn_ints axes, bool keepdims) {
    return extreme("min", TN_REDUCE_MIN, x, axes, keepdims);
}

static tn_tensor *arg_extreme(const char *op, tn_reduce_kind kind, tn_tensor *x, tn_ints axes,
                              bool keepdims) {
    tn_reduce_params params = {.divisor = 1, .kind = kind, .dtype = TN_I64, .keepdims = keepdims};
    if (check_extreme(op, x, axes, &params.axes))
        return tn_failure();
    if (axes.count == 1 ||
        (axes.count < 0 && tn_may_load_directly(x) && tn_is_contiguous(x, TN_ROW_MAJOR)))
        return tn_apply(TN_CALL(&arg_reduce_op, op, &params, x));
    if (axes.count >= 0)
        return tn_error_tensor(TN_ERROR_ONE_AXIS_ONLY, op, "takes one axis or all, not %s",
                               tn_ints_text(axes).text);
    tn_dims shape;
    tn_reduced_shape(x, params.axes, keepdims, &shape);
    tn_scope_begin();
    tn_tensor *index = arg_extreme(op, kind, tn_reshape(x, TN_SHAPE(-1)), TN_AXES(0), false);
    return tn_scope_end_with(keepdims ? tn_reshape(index, tn_dims_ints(&shape)) : index);
}

tn_tensor *tn_argmax(tn_tensor *x, tn_ints axes, bool keepdims) {
    return arg_extreme("argmax", TN_REDUCE_MAX, x, axes, keepdims);
}

tn_tensor *tn_argmin(tn_tensor *x, tn_ints axes, bool keepdims) {
    return arg_extreme("argmin", TN_REDUCE_MIN, x, axes, keepdims);
}
