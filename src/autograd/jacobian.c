/* Jacobians: one vjp or jvp, mapped over every unit vector at once. */
#include "autograd/transform.h"
#include "ops/rules.h"

static bool is_complex(const tn_tensor *t) {
    return tn_isdtype(t->dtype, TN_KIND_COMPLEX);
}

static tn_tensor *as_real(tn_tensor *t) {
    return is_complex(t) ? tn_view_as_real(t) : t;
}

/* A function as one from its chosen inputs alone to its outputs, with complex ones as pairs. */
typedef struct {
    tn_function *f;
    tn_tensors inputs;
    const int *chosen;
    tn_tensors variables;
    tn_function *real;
} problem;

static tn_list *call_real(tn_tensors variables, void *context) {
    const problem *p = context;
    tn_list *inputs = tn_list_of(p->inputs);
    for (int i = 0; inputs && i < variables.count; i++) {
        tn_tensor *x = variables.values[i];
        if (tn_list_set(inputs, p->chosen[i],
                        is_complex(p->inputs.values[p->chosen[i]]) ? tn_complex_from_pairs(x) : x))
            return NULL;
    }
    tn_list *raw = inputs ? tn_invoke_all(p->f, tn_list_all(inputs)) : NULL;
    tn_list *results = raw ? tn_list_with_aux(tn_list_outputs(raw), tn_list_aux(raw)) : NULL;
    for (int i = 0; results && i < results->output_count; i++)
        if (tn_check_dtype("jacobian", results->values[i]->dtype, TN_KIND_INEXACT) ||
            tn_list_set(results, i, as_real(results->values[i])))
            return NULL;
    return results;
}

static tn_status pose(problem *p, const tn_transformed *self, tn_tensors inputs) {
    int count = 0;
    *p = (problem){.f = self->f,
                   .inputs = inputs,
                   .chosen = tn_choose_inputs(self->op, self->lists[0], inputs, &count)};
    tn_list *variables = p->chosen ? tn_list_new(count, 0) : NULL;
    if (!variables || !(p->real = tn_function_new(call_real, p, NULL)))
        return tn_raised();
    for (int i = 0; i < count; i++)
        TN_TRY(tn_list_set(variables, i, as_real(inputs.values[p->chosen[i]])));
    p->variables = tn_list_all(variables);
    return TN_OK;
}

/* Reshapes `x` to the shape `first` followed by `second`. */
static tn_tensor *reshape_to_both(tn_tensor *x, tn_ints first, tn_ints second) {
    if (tn_check_rank("jacobian", first.count + second.count))
        return tn_failure();
    tn_dims shape;
    tn_dims_set(&shape, first);
    for (int i = 0; i < second.count; i++)
        shape.sizes[shape.rank++] = second.values[i];
    return tn_reshape(x, tn_dims_ints(&shape));
}

/* Calls `f` on every unit vector of the space that `like` spans together. Each output has those
 * calls as its first axis. */
static tn_list *map_basis(tn_function *f, tn_tensors like) {
    int64_t total = 0, start = 0;
    for (int i = 0; i < like.count; i++)
        total += like.values[i]->count;
    tn_tensor **basis = tn_scope_alloc((size_t)like.count, sizeof(tn_tensor *));
    bool *batched = tn_scope_alloc((size_t)like.count, sizeof(bool)), *mapped;
    if (!basis || !batched)
        return NULL;
    for (int i = 0; i < like.count; start += like.values[i++]->count) {
        tn_tensor *t = like.values[i];
        tn_scope_begin();
        tn_use_device(tn_device_of(t));
        tn_tensor *units = tn_scope_end_with(tn_eye(total, t->count, -start, t->dtype));
        basis[i] = reshape_to_both(units, TN_SHAPE(total), tn_shape(t));
        batched[i] = true;
    }
    tn_list *results = tn_map_batch(f, (tn_tensors){basis, like.count}, batched, total,
                                    TN_RANDOMNESS_SAME, &mapped);
    for (int i = 0; results && i < results->output_count; i++)
        if (!mapped[i] &&
            tn_list_set(results, i, tn_copy(tn_with_batch(results->values[i], false, total))))
            return NULL;
    /* An op with a choice of values, such as eigh at a repeated one, may choose by the tangent. */
    for (int i = results ? results->output_count : 0; results && i < results->count; i++)
        if (mapped[i] && total && tn_list_set(results, i, tn_select(results->values[i], 0, 0)))
            return NULL;
    return results;
}

/* The rows of `mapped` that belong to entry `index` of what its basis spanned. */
static tn_tensor *rows_for(tn_tensor *mapped, tn_tensors like, int index) {
    int64_t start = 0;
    for (int i = 0; i < index; i++)
        start += like.values[i]->count;
    return like.count == 1 ? mapped : tn_narrow(mapped, 0, start, like.values[index]->count);
}

static tn_list *call_jacrev(tn_tensors inputs, void *context) {
    problem p;
    tn_function *pullback;
    tn_list *results = pose(&p, context, inputs)
                           ? NULL
                           : tn_vjp("jacrev", p.real, p.variables, TN_ALL_AXES, true, &pullback);
    tn_tensors outputs = tn_list_outputs(results), aux = tn_list_aux(results);
    tn_list *grads = results ? map_basis(pullback, outputs) : NULL;
    tn_list *blocks = grads ? tn_list_new(outputs.count * grads->count, aux.count) : NULL;
    for (int k = 0; blocks && k < blocks->output_count; k++) {
        int i = k / grads->count, j = k % grads->count;
        if (tn_list_set(blocks, k,
                        reshape_to_both(rows_for(grads->values[j], outputs, i),
                                        tn_shape(outputs.values[i]),
                                        tn_shape(p.variables.values[j]))))
            return NULL;
    }
    return blocks && tn_list_set_all(blocks, blocks->output_count, aux) == TN_OK ? blocks : NULL;
}

static tn_list *push_forward(tn_tensors tangents, void *context) {
    const problem *p = context;
    tn_list *both = tn_func_jvp(p->real, p->variables, tangents);
    int count = both ? both->output_count / 2 : 0;
    return both ? tn_list_with_aux((tn_tensors){both->values + count, count}, tn_list_aux(both))
                : NULL;
}

static tn_list *call_jacfwd(tn_tensors inputs, void *context) {
    problem p;
    tn_list *columns = pose(&p, context, inputs)
                           ? NULL
                           : map_basis(tn_function_new(push_forward, &p, NULL), p.variables);
    tn_tensors aux = tn_list_aux(columns);
    tn_list *blocks =
        columns ? tn_list_new(columns->output_count * p.variables.count, aux.count) : NULL;
    for (int k = 0; blocks && k < blocks->output_count; k++) {
        tn_tensor *mapped = columns->values[k / p.variables.count];
        int j = k % p.variables.count;
        tn_tensor *block = tn_moveaxis(rows_for(mapped, p.variables, j), TN_AXES(0), TN_AXES(-1));
        if (tn_list_set(blocks, k,
                        reshape_to_both(block, (tn_ints){mapped->shape + 1, mapped->rank - 1},
                                        tn_shape(p.variables.values[j]))))
            return NULL;
    }
    return blocks && tn_list_set_all(blocks, blocks->output_count, aux) == TN_OK ? blocks : NULL;
}

static tn_function *make(const char *op, tn_body *body, tn_function *f,
                         const tn_grad_options *options) {
    return tn_transform(
        body,
        &(tn_transformed){.op = op, .f = f, .lists = {options ? options->argnums : TN_NO_AXES}});
}

tn_function *tn_func_jacrev(tn_function *f, const tn_grad_options *options) {
    return make("jacrev", call_jacrev, f, options);
}

tn_function *tn_func_jacfwd(tn_function *f, const tn_grad_options *options) {
    return make("jacfwd", call_jacfwd, f, options);
}

tn_function *tn_func_hessian(tn_function *f, const tn_grad_options *options) {
    tn_scope_begin();
    return tn_scope_end_with_object(
        make("hessian", call_jacfwd, make("hessian", call_jacrev, f, options), options));
}
