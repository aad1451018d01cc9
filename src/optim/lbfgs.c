/* L-BFGS, on all the parameters as one real vector. */
#include "ops/fused.h"
#include "optim/optimizer.h"
#include "optim/search.h"

#include <stdio.h>
#include <tenon/tenon.h>

enum {
    LR,
    MAX_ITER,
    MAX_EVAL,
    TOLERANCE_GRAD,
    TOLERANCE_CHANGE,
    HISTORY_SIZE,
    WOLFE,
    OPTION_COUNT
};

static const char *const name = "lbfgs";

/* One earlier move, the change that it made to the gradient, and 1 over their inner product. */
enum { MOVE, CHANGE, INVERSE, MEMORY_PARTS };
static const char *const memory_names[] = {"old_stps", "old_dirs", "ro"};

typedef struct {
    tn_tensor *parts[MEMORY_PARTS]; /* references */
} memory;

/* A step in progress. Its tensors are references. */
typedef struct {
    const tn_group *group;
    tn_function *closure;
    tn_dtype dtype;
    tn_device device;
    int evaluations; /* in this step */
    double moves;    /* in all steps */
    double length;   /* of the last move, along `direction` */
    double scale;    /* of the inverse Hessian that the memories correct */
    tn_tensor *direction, *earlier_grad;
    tn_tensor *grad, *start; /* where the parameters are, and where the line begins */
    double loss;
    memory *memories; /* from the oldest */
    int count;
} run;

/* Vectors */

static tn_tensor *joined(const run *r, bool gradients) {
    tn_scope_begin();
    tn_use_device(r->device);
    tn_tensor **parts = tn_scope_alloc((size_t)r->group->count, sizeof(tn_tensor *));
    for (int i = 0; parts && i < r->group->count; i++) {
        tn_tensor *t = r->group->parameters[i];
        t = !gradients ? t : tn_grad(t) ? tn_grad(t) : tn_zeros(tn_shape_of(t), t->dtype);
        t = tn_isdtype(tn_dtype_of(t), TN_KIND_COMPLEX) ? tn_view_as_real(t) : t;
        parts[i] = tn_to(tn_astype(tn_reshape(t, TN_SHAPE(tn_count(t))), r->dtype), r->device);
    }
    return tn_scope_end_with(parts ? tn_concat((tn_tensors){parts, r->group->count}, 0) : NULL);
}

static int64_t length_of(const tn_tensor *parameter) {
    return parameter->count * (tn_isdtype(parameter->dtype, TN_KIND_COMPLEX) ? 2 : 1);
}

static tn_status set_parameters(const run *r, tn_tensor *vector) {
    tn_scope_begin();
    int64_t start = 0;
    for (int i = 0; i < r->group->count; i++) {
        tn_tensor *t = r->group->parameters[i], *part = tn_narrow(vector, 0, start, length_of(t));
        start += length_of(t);
        if (tn_isdtype(t->dtype, TN_KIND_COMPLEX))
            part = tn_complex_from_pairs(tn_reshape(part, TN_SHAPE(t->count, 2)));
        part = tn_astype(tn_reshape(part, tn_shape_of(t)), t->dtype);
        tn_set_value(t, tn_to(part, tn_device_of(t)));
    }
    return tn_scope_end_status();
}

/* x + factor z. */
static tn_tensor *add_scaled(tn_tensor *x, tn_tensor *factor, tn_tensor *z) {
    tn_program room, *program = &room;
    tn_begin_formula(program, TN_TENSORS(x, factor, z));
    tn_emit_store(program, ADD(0, MUL(1, 2)));
    return tn_apply_program(name, program, TN_TENSORS(x, factor, z));
}

static tn_tensor *dot(tn_tensor *x, tn_tensor *z) {
    return tn_vecdot(x, z, 0);
}

static double largest(tn_tensor *x) {
    return tn_item(tn_max(tn_abs(x), TN_ALL_AXES, false));
}

/* The history, as named tensors between steps */

static tn_text memory_key(int part, int place) {
    tn_text key;
    (void)snprintf(key.text, sizeof key.text, "%s.%d", memory_names[part], place);
    return key;
}

static int count_memories(const tn_dict *history) {
    int count = 0;
    while (tn_dict_find(history, memory_key(MOVE, count).text))
        count++;
    return count;
}

static tn_status check_entry(const tn_dict *history, const char *key, tn_ints shape) {
    const tn_tensor *t = tn_dict_find(history, key);
    if (t && tn_ints_equal(tn_shape_of(t), shape) && tn_isdtype(t->dtype, TN_KIND_FLOAT))
        return TN_OK;
    return tn_fail(
        t ? TN_ERROR_SHAPE_MISMATCH : TN_ERROR_NAME_NOT_FOUND, "optimizer_load_state_dict",
        "the state needs floats of shape %s as \"state.0.%s\"", tn_ints_text(shape).text, key);
}

static tn_status check_history(const tn_optimizer *optimizer, const tn_dict *history) {
    static const char *const keys[] = {"d", "prev_flat_grad", "n_iter", "t", "H_diag"};
    int64_t length = 0;
    for (int i = 0; i < optimizer->groups->count; i++)
        length += length_of(optimizer->groups->parameters[i]);
    for (int k = 0; tn_dict_count(history) && k < 5; k++)
        TN_TRY(check_entry(history, keys[k], (tn_ints){&length, k < 2}));
    for (int i = count_memories(history) - 1; i >= 0; i--)
        for (int part = 0; part < MEMORY_PARTS; part++)
            TN_TRY(check_entry(history, memory_key(part, i).text,
                               (tn_ints){&length, part != INVERSE}));
    return TN_OK;
}

static tn_tensor *recalled(const run *r, const tn_dict *history, const char *key) {
    return tn_retain(tn_to(tn_astype(tn_dict_find(history, key), r->dtype), r->device));
}

static tn_status recall(run *r, const tn_dict *history) {
    int count = history ? count_memories(history) : 0;
    double most = fmin(count + r->group->values[MAX_ITER], r->group->values[HISTORY_SIZE] + 1);
    if (!(r->memories = tn_scope_alloc((size_t)fmax(most, count + 1), sizeof(memory))))
        return TN_ERROR_OUT_OF_MEMORY;
    if (!history)
        return TN_OK;
    r->moves = tn_item(tn_dict_find(history, "n_iter"));
    r->length = tn_item(tn_dict_find(history, "t"));
    r->scale = tn_item(tn_dict_find(history, "H_diag"));
    r->direction = recalled(r, history, "d");
    r->earlier_grad = recalled(r, history, "prev_flat_grad");
    for (; r->count < count; r->count++)
        for (int part = 0; part < MEMORY_PARTS; part++)
            r->memories[r->count].parts[part] =
                recalled(r, history, memory_key(part, r->count).text);
    return tn_check_no_pending_error(name);
}

static tn_dict *record(const run *r) {
    tn_scope_begin();
    tn_dict *history = tn_dict_new();
    tn_dict_set(history, "n_iter", tn_scalar(r->moves, TN_F64));
    tn_dict_set(history, "t", tn_scalar(r->length, TN_F64));
    tn_dict_set(history, "H_diag", tn_scalar(r->scale, TN_F64));
    tn_dict_set(history, "d", r->direction);
    tn_dict_set(history, "prev_flat_grad", r->earlier_grad);
    for (int i = 0; i < r->count; i++)
        for (int part = 0; part < MEMORY_PARTS; part++)
            tn_dict_set(history, memory_key(part, i).text, r->memories[i].parts[part]);
    return tn_scope_end_with_object(history);
}

static void forget_oldest(run *r) {
    for (int part = 0; part < MEMORY_PARTS; part++)
        tn_release(r->memories->parts[part]);
    r->count--;
    for (int i = 0; i < r->count; i++)
        r->memories[i] = r->memories[i + 1];
}

/* Moves */

/* Keeps the last move, if the loss curved upward along it. */
static void remember(run *r) {
    tn_tensor *move = tn_multiply(r->direction, tn_scalar(r->length, r->dtype));
    tn_tensor *change = tn_subtract(r->grad, r->earlier_grad);
    double curvature = tn_item(dot(change, move));
    if (!(curvature > 1e-10))
        return;
    r->scale = curvature / tn_item(dot(change, change));
    r->memories[r->count++] = (memory){
        {tn_retain(move), tn_retain(change), tn_retain(tn_scalar(1 / curvature, r->dtype))}};
    while (r->count > r->group->values[HISTORY_SIZE])
        forget_oldest(r);
}

/* Replaces `*x` by that plus `factor` times `z`, and frees the old one at once. */
static void accumulate(tn_tensor **x, tn_tensor *factor, tn_tensor *z) {
    tn_scope_begin();
    tn_assign(x, add_scaled(*x, factor, z));
    tn_scope_end_status();
}

/* Minus the gradient, times the inverse Hessian that the memories imply. */
static void find_direction(run *r) {
    tn_tensor **shares = tn_scope_alloc((size_t)r->count, sizeof(tn_tensor *)), **d = &r->direction;
    tn_assign(d, tn_negative(r->grad));
    for (int i = r->count - 1; shares && i >= 0; i--) {
        tn_tensor *const *m = r->memories[i].parts;
        shares[i] = tn_multiply(dot(m[MOVE], *d), m[INVERSE]);
        accumulate(d, tn_negative(shares[i]), m[CHANGE]);
    }
    tn_assign(d, tn_multiply(*d, tn_scalar(r->scale, r->dtype)));
    for (int i = 0; shares && i < r->count; i++) {
        tn_tensor *const *m = r->memories[i].parts;
        tn_tensor *share = tn_multiply(dot(m[CHANGE], *d), m[INVERSE]);
        accumulate(d, tn_subtract(shares[i], share), m[MOVE]);
    }
}

/* Runs the closure under the caller's autocast, and gives its result. */
static tn_tensor *evaluate(run *r, tn_dtype autocast) {
    tn_scope_begin();
    tn_set_grad_enabled(true);
    tn_set_autocast(autocast);
    r->evaluations++;
    return tn_scope_end_with(tn_invoke(r->closure, (tn_tensors){NULL, 0}));
}

typedef struct {
    run *r;
    tn_dtype autocast;
} walk;

static tn_status go_to(const run *r, double length) {
    tn_scope_begin();
    set_parameters(r, add_scaled(r->start, tn_scalar(length, r->dtype), r->direction));
    return tn_scope_end_status();
}

static tn_status visit(tn_line_point *point, void *context) {
    const walk *w = context;
    TN_TRY(go_to(w->r, point->length));
    point->loss = tn_item(evaluate(w->r, w->autocast));
    point->grad = joined(w->r, true);
    point->slope = tn_item(dot(point->grad, w->r->direction));
    return tn_check_no_pending_error(name);
}

/* Makes move `number` of this step, and says whether another is to follow. Needs a scope. */
static bool advance(walk *w, int number) {
    run *r = w->r;
    const double *options = r->group->values, least = options[TOLERANCE_CHANGE];
    double budget = options[MAX_EVAL] != 0 ? options[MAX_EVAL] : floor(options[MAX_ITER] * 1.25);
    if (r->moves++ != 0)
        remember(r);
    find_direction(r);
    tn_assign(&r->earlier_grad, r->grad);
    r->length = options[LR];
    if (r->moves == 1)
        r->length *= fmin(1, 1 / tn_item(tn_sum(tn_abs(r->grad), TN_ALL_AXES, false)));
    tn_line_point here = {0, r->loss, tn_item(dot(r->grad, r->direction)), r->earlier_grad};
    if (here.slope > -least || tn_check_no_pending_error(name))
        return false;

    tn_assign(&r->start, joined(r, false));
    double reach = largest(r->direction);
    tn_line_point next = here;
    next.length = r->length;
    tn_line line = {visit, w, 1e-9 / reach, (int)fmin(budget - r->evaluations, INT32_MAX)};
    tn_status status = options[WOLFE] != 0          ? tn_search_line(&line, here, &next)
                       : number < options[MAX_ITER] ? visit(&next, w)
                                                    : TN_OK;
    if (status) {
        set_parameters(r, r->start);
        return false;
    }
    go_to(r, r->length = next.length);
    r->loss = next.loss;
    tn_assign(&r->grad, next.grad);
    return r->evaluations < budget && largest(r->grad) > options[TOLERANCE_GRAD] &&
           reach * fabs(r->length) > least && fabs(next.loss - here.loss) >= least;
}

static tn_tensor *minimize(tn_optimizer *optimizer, tn_function *closure) {
    run r = {optimizer->groups, closure, TN_F32, tn_device_of(optimizer->groups->parameters[0]),
             .scale = 1};
    for (int i = 0; i < r.group->count; i++)
        r.dtype = tn_working_dtype(r.group->parameters[i]) == TN_F64 ? TN_F64 : r.dtype;
    walk w = {&r, tn_get_autocast()};
    tn_no_grad();
    tn_set_autocast(TN_F32);
    tn_tensor *first = evaluate(&r, w.autocast);
    r.loss = tn_item(first);
    r.grad = tn_retain(joined(&r, true));
    bool more =
        !recall(&r, optimizer->history) && largest(r.grad) > r.group->values[TOLERANCE_GRAD];
    for (int number = 1; more && number <= r.group->values[MAX_ITER]; number++) {
        tn_scope_begin();
        more = advance(&w, number);
        more &= !tn_scope_end_status();
    }
    tn_dict *history = r.direction && !tn_pending_error() ? record(&r) : NULL;
    if (history) {
        tn_release(optimizer->history);
        optimizer->history = tn_retain(history);
    }
    while (r.count)
        forget_oldest(&r);
    tn_tensor *held[] = {r.direction, r.earlier_grad, r.grad, r.start};
    for (int i = 0; i < 4; i++)
        tn_release(held[i]);
    return first;
}

static const tn_method lbfgs = {
    .name = "lbfgs",
    .option_count = OPTION_COUNT,
    .options = {{"lr", TN_NOT_NEGATIVE},
                {"max_iter", TN_WHOLE},
                {"max_eval", TN_WHOLE},
                {"tolerance_grad", TN_ANY_FINITE},
                {"tolerance_change", TN_ANY_FINITE},
                {"history_size", TN_WHOLE},
                {"strong_wolfe", TN_FLAG}},
    .minimize = minimize,
    .check_history = check_history,
};

tn_optimizer *tn_lbfgs(tn_tensors parameters, const tn_lbfgs_options *options) {
    const tn_lbfgs_options o = options ? *options : *TN_LBFGS();
    const double values[] = {
        o.lr,           o.max_iter,    o.max_eval, o.tolerance_grad, o.tolerance_change,
        o.history_size, o.strong_wolfe};
    return tn_optimizer_new(&lbfgs, values, parameters);
}
