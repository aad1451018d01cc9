/* The matrix product, its rules, and the products that are written with it. */
#include "kernel/matmul.h"

#include "ops/autocast.h"
#include "ops/rules.h"

typedef struct {
    tn_matmul_params params;
    bool column_major; /* the order of the result's last two axes in memory */
} matmul_attrs;

/* A stack of matrices, or of their transposes. A flag costs less than a view. */
typedef struct {
    tn_tensor *tensor;
    bool transposed;
} factor;

static const tn_op matmul_op;

static factor plain(tn_tensor *t) {
    return (factor){t, false};
}

static factor transpose(factor x) {
    return (factor){x.tensor, !x.transposed};
}

static factor adjoint(factor x) {
    bool complex = tn_isdtype(x.tensor->dtype, TN_KIND_COMPLEX);
    return (factor){complex ? tn_conj(x.tensor) : x.tensor, !x.transposed};
}

static int row_axis(factor x) {
    return x.tensor->rank - 2 + x.transposed;
}

static int column_axis(factor x) {
    return x.tensor->rank - 1 - x.transposed;
}

static factor factor_of(const tn_call *call, tn_tensor *const *inputs, int i) {
    const matmul_attrs *attrs = call->attrs;
    return (factor){inputs[i], attrs->params.transposed[i]};
}

/* a b + bias, of one dtype. Both have two axes at least, and the inner sizes agree. */
static tn_tensor *multiply(const char *name, factor a, factor b, tn_tensor *bias,
                           bool column_major) {
    matmul_attrs attrs = {{{a.transposed, b.transposed}}, column_major};
    tn_tensor *inputs[] = {a.tensor, b.tensor, bias};
    return tn_apply(&(tn_call){&matmul_op, name, {inputs, bias ? 3 : 2}, &attrs, sizeof attrs, 1});
}

static tn_status infer_matmul(const tn_call *call, tn_tensor **outputs) {
    const matmul_attrs *attrs = call->attrs;
    factor a = factor_of(call, call->inputs.values, 0), b = factor_of(call, call->inputs.values, 1);
    tn_dims shape;
    tn_dims_set(&shape, (tn_ints){a.tensor->shape, a.tensor->rank - 2});
    if (b.tensor->rank > 2 &&
        tn_broadcast_into(call->name, &shape, (tn_ints){b.tensor->shape, b.tensor->rank - 2}))
        return tn_add_context("the batch axes of %s and %s", TN_SHAPE_TEXT(a.tensor),
                              TN_SHAPE_TEXT(b.tensor));
    shape.sizes[shape.rank++] = a.tensor->shape[row_axis(a)];
    shape.sizes[shape.rank++] = b.tensor->shape[column_axis(b)];
    int64_t order[TN_MAX_RANK];
    for (int i = 0; attrs->column_major && i < shape.rank; i++)
        order[i] = i < shape.rank - 2 ? i : 2 * shape.rank - 3 - i;
    outputs[0] = tn_tensor_new(call->name, tn_dims_ints(&shape), a.tensor->dtype,
                               attrs->column_major ? order : NULL);
    return outputs[0] ? TN_OK : tn_raised();
}

/* The axes of `x` in an order, with no op if that is the order they have. */
static tn_tensor *in_order(tn_tensor *x, const tn_dims *order) {
    for (int i = 0; i < order->rank; i++)
        if (order->sizes[i] != i)
            return tn_permute_dims(x, tn_dims_ints(order));
    return x;
}

/* Joins to the rows of `x` each batch axis that `input` lacks and `result` has. */
static factor stack_rows(factor x, const tn_tensor *input, const tn_tensor *result) {
    tn_tensor *t = x.tensor;
    if (t->error)
        return x;
    tn_dims order, joined, shape;
    order.rank = joined.rank = shape.rank = 0;
    int64_t rows = t->shape[row_axis(x)];
    for (int axis = 0; axis < t->rank - 2; axis++) {
        int from_end = t->rank - axis;
        bool summed = tn_size_from_end(tn_shape_of(input), from_end) !=
                      tn_size_from_end(tn_shape_of(result), from_end);
        tn_dims *list = summed ? &joined : &order;
        list->sizes[list->rank++] = axis;
        rows *= summed ? t->shape[axis] : 1;
        if (from_end <= input->rank)
            shape.sizes[shape.rank++] = summed ? 1 : t->shape[axis];
    }
    for (int i = 0; i < joined.rank; i++)
        order.sizes[order.rank++] = joined.sizes[i];
    order.sizes[order.rank++] = row_axis(x);
    order.sizes[order.rank++] = column_axis(x);
    shape.sizes[shape.rank++] = rows;
    shape.sizes[shape.rank++] = t->shape[column_axis(x)];
    return plain(tn_reshape(in_order(t, &order), tn_dims_ints(&shape)));
}

static bool was_broadcast(const tn_tensor *input, const tn_tensor *result) {
    for (int from_end = 3; from_end <= result->rank; from_end++)
        if (tn_size_from_end(tn_shape_of(input), from_end) !=
            tn_size_from_end(tn_shape_of(result), from_end))
            return true;
    return false;
}

static bool is_column_major(const tn_tensor *t) {
    const int64_t *sizes = t->shape + t->rank - 2, *strides = t->strides + t->rank - 2;
    return sizes[0] > 1 && sizes[1] > 1 && strides[0] == 1 && strides[1] > 1;
}

/* Where the results are dot products, a factor's gradient is a multiple of the other. A pointwise
 * product keeps that one's layout, whichever axis is its fastest. */
static tn_tensor *gradient_of_dots(const tn_rule *rule, int input) {
    const bool *transposed = ((const matmul_attrs *)rule->call->attrs)->params.transposed;
    tn_tensor *scaled = tn_multiply(adjoint(plain(rule->inputs[!input])).tensor, rule->seeds[0]);
    return transposed[0] == transposed[1] ? tn_matrix_transpose(scaled) : scaled;
}

/* `left` times `right`, as the gradient of `input` and in its order. The sum over the axes that it
 * was broadcast along becomes part of the product's own. */
static tn_tensor *gradient(const tn_rule *rule, int input, factor left, factor right) {
    factor x = factor_of(rule->call, rule->inputs, input);
    if (was_broadcast(x.tensor, rule->seeds[0])) {
        left = transpose(stack_rows(transpose(left), x.tensor, rule->seeds[0]));
        right = stack_rows(right, x.tensor, rule->seeds[0]);
    } else if (tn_size(rule->seeds[0], -1) == 1 && tn_size(rule->seeds[0], -2) == 1) {
        return gradient_of_dots(rule, input);
    }
    bool column_major = is_column_major(x.tensor);
    return x.transposed ? multiply("matmul", transpose(right), transpose(left), NULL, column_major)
                        : multiply("matmul", left, right, NULL, column_major);
}

static void matmul_vjp(const tn_rule *rule, tn_tensor **grads) {
    factor a = factor_of(rule->call, rule->inputs, 0), b = factor_of(rule->call, rule->inputs, 1);
    factor g = plain(rule->seeds[0]);
    if (rule->wanted[0])
        grads[0] = gradient(rule, 0, g, adjoint(b));
    if (rule->wanted[1])
        grads[1] = gradient(rule, 1, adjoint(a), g);
    if (rule->call->inputs.count > 2 && rule->wanted[2])
        grads[2] = g.tensor;
}

static void matmul_batch(const tn_call *call, const bool *batched, int64_t size,
                         tn_tensor **outputs) {
    if (batched[0] || batched[1]) {
        tn_batch_broadcast(call, batched, size, outputs);
        return;
    }
    /* Only the bias varies, so one product serves the whole batch. */
    tn_call without_bias = *call;
    without_bias.inputs.count = 2;
    tn_tensor *product = tn_apply(&without_bias);
    outputs[0] = tn_add(product, tn_pad_behind_batch(call->inputs.values[2], product->rank + 1));
}

static const tn_op matmul_op = {.infer = infer_matmul,
                                .primitive = TN_PRIMITIVE_MATMUL,
                                .saves = tn_saves_bilinear,
                                .vjp = matmul_vjp,
                                .jvp = tn_jvp_bilinear,
                                .batch = matmul_batch};

/* Widens `*dtype` to take in `t`: they must be equal, or real and complex of one precision. */
static tn_status join_dtype(const char *name, tn_dtype *dtype, const tn_tensor *t) {
    if (tn_real_dtype(*dtype) != tn_real_dtype(t->dtype))
        return tn_check_same_dtype(name, *dtype, t->dtype);
    if (tn_isdtype(t->dtype, TN_KIND_COMPLEX))
        *dtype = t->dtype;
    return tn_check_dtype(name, *dtype, TN_KIND_NUMERIC);
}

/* tn_matmul of factors that may be 1-d and may differ in dtype, plus a bias that fits. */
static tn_tensor *product(const char *name, factor a, factor b, tn_tensor *bias) {
    if (tn_autocasts()) {
        tn_tensor *cast[] = {a.tensor, b.tensor, bias};
        tn_scope_begin();
        tn_autocast_product(cast, 3);
        a.tensor = cast[0], b.tensor = cast[1];
        bool failed = tn_check_tensors(name, (tn_tensors){cast, bias ? 3 : 2});
        return tn_scope_end_with(failed ? tn_failure() : product(name, a, b, cast[2]));
    }
    tn_tensor *x = a.tensor, *y = b.tensor;
    tn_dtype dtype = x->dtype;
    if (join_dtype(name, &dtype, y) || (bias && join_dtype(name, &dtype, bias)))
        return tn_failure();
    if (x->rank == 0 || y->rank == 0)
        return tn_error_tensor(TN_ERROR_WRONG_RANK, name,
                               "shapes %s and %s must each have an axis; to scale, use multiply",
                               TN_SHAPE_TEXT(x), TN_SHAPE_TEXT(y));
    int64_t columns = x->shape[x->rank == 1 ? 0 : column_axis(a)];
    int64_t rows = y->shape[y->rank == 1 ? 0 : row_axis(b)];
    if (columns != rows)
        return tn_error_tensor(TN_ERROR_SHAPE_MISMATCH, name,
                               "shapes %s and %s do not fit: %lld != %lld", TN_SHAPE_TEXT(x),
                               TN_SHAPE_TEXT(y), (long long)columns, (long long)rows);
    if (x->rank > 1 && y->rank > 1 && x->dtype == y->dtype && (!bias || bias->dtype == x->dtype))
        return multiply(name, a, b, bias, false);

    tn_scope_begin();
    a.tensor = tn_astype(x, dtype);
    b.tensor = tn_astype(y, dtype);
    tn_tensor *result = multiply(name, x->rank == 1 ? plain(tn_unsqueeze(a.tensor, 0)) : a,
                                 y->rank == 1 ? transpose(plain(tn_unsqueeze(b.tensor, 0))) : b,
                                 bias ? tn_astype(bias, dtype) : NULL, false);
    if (x->rank == 1 || y->rank == 1) {
        int64_t added[] = {-2, -1};
        result =
            tn_squeeze(result, (tn_ints){added + (x->rank > 1), (x->rank == 1) + (y->rank == 1)});
    }
    return tn_scope_end_with(result);
}

tn_tensor *tn_matmul(tn_tensor *a, tn_tensor *b) {
    TN_REQUIRE("matmul", a, b);
    return product("matmul", plain(a), plain(b), NULL);
}

tn_tensor *tn_linear(tn_tensor *x, tn_tensor *weight, tn_tensor *bias) {
    TN_REQUIRE("linear", x, weight, bias ? bias : x);
    if (weight->rank < 1 || weight->rank > 2)
        return tn_error_tensor(TN_ERROR_WRONG_RANK, "linear",
                               "the weight must be [out, in] or [in], not %s",
                               TN_SHAPE_TEXT(weight));
    int64_t out = weight->rank == 2 ? weight->shape[0] : 1;
    if (bias && (bias->rank > 1 || (bias->count != out && bias->count != 1)))
        return tn_error_tensor(TN_ERROR_SHAPE_MISMATCH, "linear",
                               "a weight of shape %s needs a bias of shape [%lld], not %s",
                               TN_SHAPE_TEXT(weight), (long long)out, TN_SHAPE_TEXT(bias));
    return product("linear", plain(x), transpose(plain(weight)), bias);
}

/* `x` as a matrix whose columns run over `axes` in their order, and whose rows run over the other
 * axes. The sizes of those are appended to `kept`. */
static tn_tensor *as_matrix(tn_tensor *x, tn_ints axes, uint64_t mask, tn_dims *kept) {
    tn_dims order;
    order.rank = 0;
    int64_t shape[] = {1, 1};
    for (int axis = 0; axis < x->rank; axis++) {
        bool summed = mask >> axis & 1;
        shape[summed] *= x->shape[axis];
        if (!summed) {
            order.sizes[order.rank++] = axis;
            kept->sizes[kept->rank++] = x->shape[axis];
        }
    }
    for (int i = 0; i < axes.count; i++)
        order.sizes[order.rank++] = (axes.values[i] + x->rank) % x->rank;
    return tn_reshape(in_order(x, &order), (tn_ints){shape, 2});
}

static tn_status check_pairs(tn_tensor *a, tn_tensor *b, tn_ints a_axes, tn_ints b_axes) {
    if (a_axes.count != b_axes.count || a_axes.count < 0)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, "tensordot",
                       "the axes must be listed in pairs, but the lists have %d and %d",
                       a_axes.count, b_axes.count);
    for (int i = 0; i < a_axes.count; i++) {
        int64_t a_axis = a_axes.values[i], b_axis = b_axes.values[i];
        if (tn_size(a, (int)a_axis) != tn_size(b, (int)b_axis))
            return tn_fail(TN_ERROR_SHAPE_MISMATCH, "tensordot",
                           "axis %lld of %s and axis %lld of %s differ in size", (long long)a_axis,
                           TN_SHAPE_TEXT(a), (long long)b_axis, TN_SHAPE_TEXT(b));
    }
    return tn_check_rank("tensordot", a->rank + b->rank - 2 * a_axes.count);
}

tn_tensor *tn_tensordot(tn_tensor *a, tn_tensor *b, tn_ints a_axes, tn_ints b_axes) {
    TN_REQUIRE("tensordot", a, b);
    uint64_t a_mask, b_mask;
    if (tn_check_axes("tensordot", a_axes, a->rank, &a_mask) ||
        tn_check_axes("tensordot", b_axes, b->rank, &b_mask) || check_pairs(a, b, a_axes, b_axes))
        return tn_failure();
    tn_scope_begin();
    tn_dims shape;
    shape.rank = 0;
    tn_tensor *left = as_matrix(a, a_axes, a_mask, &shape);
    tn_tensor *right = as_matrix(b, b_axes, b_mask, &shape);
    if (left->error || right->error)
        return tn_scope_end_with(left);
    tn_tensor *result = product("tensordot", plain(left), transpose(plain(right)), NULL);
    return tn_scope_end_with(tn_reshape(result, tn_dims_ints(&shape)));
}

/* On a GPU, short or strided vectors go faster as a pointwise product and a sum, many at a time. */
static tn_tensor *sum_of_products(tn_tensor *a, tn_tensor *b, tn_dtype dtype) {
    tn_dtype wide = tn_compute_dtype(dtype);
    tn_tensor *products = tn_multiply(tn_astype(a, wide), tn_astype(b, wide));
    return tn_astype(tn_sum(products, TN_AXES(-1), false), dtype);
}

static tn_tensor *with_axis_last(tn_tensor *x, int axis) {
    return axis == x->rank - 1 ? x : tn_moveaxis(x, TN_AXES(axis), TN_AXES(-1));
}

tn_tensor *tn_vecdot(tn_tensor *a, tn_tensor *b, int axis) {
    TN_REQUIRE("vecdot", a, b);
    tn_dtype dtype = a->dtype;
    int a_axis = axis, b_axis = axis;
    if (join_dtype("vecdot", &dtype, b) || tn_check_axis("vecdot", &a_axis, a->rank) ||
        tn_check_axis("vecdot", &b_axis, b->rank))
        return tn_failure();
    if (a->shape[a_axis] != b->shape[b_axis])
        return tn_error_tensor(TN_ERROR_SHAPE_MISMATCH, "vecdot",
                               "shapes %s and %s differ along axis %d", TN_SHAPE_TEXT(a),
                               TN_SHAPE_TEXT(b), axis);
    bool long_runs = a->shape[a_axis] >= 64 && a->strides[a_axis] == 1 && b->strides[b_axis] == 1 &&
                     tn_isdtype(dtype, TN_KIND_REAL);
    bool as_matrices =
        (long_runs || tn_device_of(a) == TN_CPU) && a->rank < TN_MAX_RANK && b->rank < TN_MAX_RANK;
    tn_scope_begin();
    a = with_axis_last(tn_isdtype(a->dtype, TN_KIND_COMPLEX) ? tn_conj(a) : a, a_axis);
    b = with_axis_last(b, b_axis);
    tn_dims shape;
    tn_dims_set(&shape, tn_shape(a));
    if (tn_broadcast_into("vecdot", &shape, tn_shape(b)))
        return tn_scope_end_with(tn_failure());
    if (!as_matrices)
        return tn_scope_end_with(sum_of_products(a, b, dtype));
    if (a->dtype != b->dtype)
        a = tn_astype(a, dtype), b = tn_astype(b, dtype);
    tn_tensor *dots = multiply("vecdot", plain(tn_unsqueeze(a, -2)),
                               transpose(plain(tn_unsqueeze(b, -2))), NULL, false);
    return tn_scope_end_with(tn_squeeze(dots, TN_AXES(-2, -1)));
}

tn_tensor *tn_outer(tn_tensor *a, tn_tensor *b) {
    TN_REQUIRE("outer", a, b);
    tn_dtype dtype = a->dtype;
    if (join_dtype("outer", &dtype, b))
        return tn_failure();
    if (a->rank != 1 || b->rank != 1)
        return tn_error_tensor(TN_ERROR_WRONG_RANK, "outer",
                               "shapes %s and %s must be 1-d; flatten them first", TN_SHAPE_TEXT(a),
                               TN_SHAPE_TEXT(b));
    tn_scope_begin();
    return tn_scope_end_with(tn_multiply(tn_unsqueeze(a, 1), b));
}
