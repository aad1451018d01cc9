/* Checks derivatives against central differences, one unit vector at a time, so that it works on
 * rules that vmap cannot run. Inputs and outputs each count as one real vector. */
#include "autograd/transform.h"
#include "ops/rules.h"

#include <inttypes.h>
#include <math.h>

static int64_t real_count(const tn_tensor *t) {
    return tn_isdtype(t->dtype, TN_KIND_COMPLEX) ? 2 * t->count
           : tn_isdtype(t->dtype, TN_KIND_FLOAT) ? t->count
                                                 : 0;
}

static int64_t total_count(tn_tensors tensors) {
    int64_t total = 0;
    for (int i = 0; i < tensors.count; i++)
        total += real_count(tensors.values[i]);
    return total;
}

/* The differentiable ones of `tensors`, end to end, as f64 in main memory. */
static tn_tensor *as_vector(tn_tensors tensors) {
    tn_tensor *vector = tn_empty_on(TN_CPU, TN_SHAPE(0), TN_F64, TN_ROW_MAJOR);
    for (int i = 0; i < tensors.count; i++) {
        tn_tensor *t = tn_to(tensors.values[i], TN_CPU);
        if (real_count(t))
            vector = tn_concat(
                TN_TENSORS(
                    vector,
                    tn_astype(tn_flatten(real_count(t) > t->count ? tn_view_as_real(t) : t, 0, -1),
                              TN_F64)),
                0);
    }
    return vector;
}

/* Tensors like `like` whose vector has `length` at `place`, and zeros elsewhere. */
static tn_list *unit(tn_tensors like, int64_t place, double length) {
    tn_list *parts = tn_list_new(like.count, 0);
    for (int i = 0; parts && i < like.count; place -= real_count(like.values[i++])) {
        tn_tensor *t = like.values[i];
        tn_scope_begin();
        tn_use_device(tn_device_of(t));
        tn_tensor *part = tn_broadcast_zeros(tn_shape(t), t->dtype);
        if (place >= 0 && place < real_count(t)) {
            part = tn_eye(1, real_count(t), place, tn_real_dtype(t->dtype));
            part = tn_multiply(part, tn_scalar_like(part, length));
            part = tn_reshape(real_count(t) > t->count
                                  ? tn_complex_from_pairs(tn_reshape(part, TN_SHAPE(-1, 2)))
                                  : part,
                              tn_shape(t));
        }
        if (tn_list_set(parts, i, tn_scope_end_with(part)))
            return NULL;
    }
    return parts;
}

typedef struct {
    tn_function *f;
    tn_tensors inputs;
    int64_t *places; /* of the inputs that require a gradient */
    tn_tensors variables;
    const tn_gradcheck_options *options;
} check;

static tn_list *call_on_variables(tn_tensors variables, void *context) {
    const check *c = context;
    tn_list *inputs = tn_list_of(c->inputs);
    for (int i = 0; inputs && i < variables.count; i++)
        tn_list_set(inputs, (int)c->places[i], variables.values[i]);
    return inputs ? tn_invoke_all(c->f, tn_list_all(inputs)) : NULL;
}

static tn_tensor *value_nearby(const check *c, tn_function *f, int64_t place, double distance) {
    tn_list *moved = unit(c->variables, place, distance);
    for (int i = 0; moved && i < moved->count; i++)
        tn_list_set(moved, i, tn_add(c->variables.values[i], moved->values[i]));
    return moved ? as_vector(tn_list_outputs(tn_invoke_all(f, tn_list_all(moved)))) : tn_failure();
}

static tn_status compare(const check *c, const char *mode, tn_tensor *found, tn_tensor *expected,
                         int64_t input) {
    found = tn_contiguous(found);
    TN_TRY(tn_check_tensors("gradcheck", TN_TENSORS(found, expected)));
    if (found->count != expected->count)
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, "gradcheck",
                       "the function's outputs change their size");
    const double *a = tn_data(found), *b = tn_data(expected);
    for (int64_t i = 0; a && b && i < found->count; i++)
        if (!(fabs(a[i] - b[i]) <= c->options->atol + c->options->rtol * fabs(b[i])))
            return tn_fail(TN_ERROR_NO_DERIVATIVE, "gradcheck",
                           "for output element %" PRId64 " by input element %" PRId64
                           ", %s mode gives %.9g and finite differences %.9g",
                           i, input, mode, a[i], b[i]);
    return TN_OK;
}

/* Checks the derivatives by one input element. `reverse` is the whole Jacobian. */
static tn_status check_column(const check *c, tn_function *f, tn_tensor *reverse, int64_t place) {
    double eps = c->options->eps;
    tn_tensor *above = value_nearby(c, f, place, eps);
    tn_tensor *below = value_nearby(c, f, place, -eps);
    tn_tensor *expected = tn_divide(tn_subtract(above, below), tn_scalar(2 * eps, TN_F64));
    TN_TRY(compare(c, "reverse", tn_select(reverse, 1, place), expected, place));
    if (!c->options->check_forward_ad)
        return TN_OK;
    tn_tensors both = tn_list_outputs(
        tn_func_jvp(f, c->variables, tn_list_outputs(unit(c->variables, place, 1))));
    return both.values
               ? compare(c, "forward",
                         as_vector((tn_tensors){both.values + both.count / 2, both.count / 2}),
                         expected, place)
               : tn_raised();
}

static tn_status choose_variables(check *c) {
    tn_tensor **variables = tn_scope_alloc((size_t)c->inputs.count, sizeof(tn_tensor *));
    if (!variables || !(c->places = tn_scope_alloc((size_t)c->inputs.count, sizeof(int64_t))))
        return TN_ERROR_OUT_OF_MEMORY;
    c->variables.values = variables;
    for (int i = 0; i < c->inputs.count; i++) {
        tn_tensor *x = c->inputs.values[i];
        if (!tn_requires_grad(x))
            continue;
        if (tn_real_dtype(x->dtype) != TN_F64)
            return tn_fail(TN_ERROR_UNEXPECTED_DTYPE, "gradcheck",
                           "input %d is %s; finite differences need f64 or c128", i,
                           tn_dtype_name(x->dtype));
        c->places[c->variables.count] = i;
        variables[c->variables.count++] = tn_detach(x);
    }
    return c->variables.count
               ? TN_OK
               : tn_fail(TN_ERROR_TOO_FEW_TENSORS, "gradcheck", "no input requires a gradient");
}

static tn_status gradcheck(check *c) {
    TN_TRY(tn_check_handle("gradcheck", "the function", c->f));
    TN_TRY(tn_check_tensors("gradcheck", c->inputs));
    TN_TRY(choose_variables(c));
    tn_function *f = tn_function_new(call_on_variables, c, NULL), *pullback;
    tn_list *results = tn_vjp("gradcheck", f, c->variables, TN_ALL_AXES, false, &pullback);
    if (!results)
        return tn_raised();
    tn_tensors outputs = tn_list_outputs(results);
    int64_t rows = total_count(outputs), columns = total_count(c->variables);
    tn_tensor *reverse = tn_empty_on(TN_CPU, TN_SHAPE(rows, columns), TN_F64, TN_ROW_MAJOR);
    for (int64_t row = 0; row < rows; row++) {
        tn_scope_begin();
        tn_list *grads = tn_invoke_all(pullback, tn_list_outputs(unit(outputs, row, 1)));
        tn_copy_from(tn_select(reverse, 0, row), tn_detach(as_vector(tn_list_outputs(grads))));
        TN_TRY(tn_scope_end_status());
    }
    for (int64_t column = 0; column < columns; column++) {
        tn_scope_begin();
        check_column(c, f, reverse, column);
        TN_TRY(tn_scope_end_status());
    }
    return TN_OK;
}

tn_status tn_gradcheck(tn_function *f, tn_tensors inputs, const tn_gradcheck_options *options) {
    tn_scope_begin();
    gradcheck(&(check){.f = f, .inputs = inputs, .options = options ? options : TN_GRADCHECK()});
    return tn_scope_end_status();
}
