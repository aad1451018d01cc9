/* Rolling entries along axes. */
#include "ops/program.h"
#include "ops/rules.h"
#include "ops/runs.h"

/* The attributes are a shift for each axis, from 0 to its size. */
static tn_tensor *apply_roll(tn_tensor *x, const int64_t *shifts);

static tn_status run(const tn_call *call, tn_tensor *const *outputs) {
    const int64_t *shifts = call->attrs;
    const tn_tensor *x = call->inputs.values[0];
    tn_runs by_axis[TN_MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++) {
        int64_t kept = x->shape[axis] - shifts[axis];
        by_axis[axis] = (tn_runs){{{kept, 1, shifts[axis]}, {0, 1, kept}}};
    }
    return tn_copy_runs(call->name, *outputs, x, by_axis);
}

static void vjp(const tn_rule *rule, tn_tensor **grads) {
    const int64_t *shifts = rule->call->attrs;
    tn_tensor *seed = rule->seeds[0];
    int64_t back[TN_MAX_RANK];
    for (int axis = 0; axis < seed->rank; axis++)
        back[axis] = seed->shape[axis] - shifts[axis];
    grads[0] = apply_roll(seed, back);
}

static void batch(const tn_call *call, const bool *batched, int64_t size, tn_tensor **outputs) {
    (void)batched, (void)size;
    tn_batch_by_axis(call, 0, sizeof(int64_t), outputs);
}

static const tn_op roll_op = {
    .infer = tn_infer_alike, .run = run, .vjp = vjp, .jvp = tn_jvp_linear, .batch = batch};

static tn_tensor *apply_roll(tn_tensor *x, const int64_t *shifts) {
    return tn_apply(
        &(tn_call){&roll_op, "roll", {&x, 1}, shifts, (size_t)tn_rank(x) * sizeof *shifts, 1});
}

/* `total` and then `shift`, along an axis of `size`. */
static int64_t add_shift(int64_t total, int64_t shift, int64_t size) {
    int64_t rest = size ? shift % size : 0;
    total += rest > 0 ? rest - size : rest;
    return total < 0 ? total + size : total;
}

/* Needs a scope. */
static tn_tensor *roll_axes(tn_tensor *x, tn_ints shifts, tn_ints axes) {
    int rank = tn_rank(x);
    for (int next = 0; next < axes.count && !tn_status_of(x);) {
        int64_t totals[TN_MAX_RANK] = {0};
        for (int i = 0; i < TN_MOST_AXES_IN_RUNS && next < axes.count; i++, next++) {
            int axis = (int)axes.values[next] + (axes.values[next] < 0 ? rank : 0);
            totals[axis] = add_shift(totals[axis], shifts.values[shifts.count == 1 ? 0 : next],
                                     x->shape[axis]);
        }
        x = apply_roll(x, totals);
    }
    return axes.count ? x : tn_copy(x);
}

tn_tensor *tn_roll(tn_tensor *x, tn_ints shifts, tn_ints axes) {
    const char *op = "roll";
    TN_REQUIRE(op, x);
    bool flat = axes.count == -1;
    uint64_t mask;
    if (tn_check_ints(op, shifts) || (!flat && tn_check_ints(op, axes)))
        return tn_failure();
    for (int i = 0; i < axes.count; i++)
        if (tn_check_axes(op, (tn_ints){axes.values + i, 1}, x->rank, &mask))
            return tn_failure();
    if (shifts.count != 1 && shifts.count != axes.count)
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, op, "shifts %s need an axis each",
                               tn_ints_text(shifts).text);
    tn_scope_begin();
    if (!flat)
        return tn_scope_end_with(roll_axes(x, shifts, axes));
    int64_t shift = add_shift(0, shifts.values[0], x->count);
    return tn_scope_end_with(
        tn_reshape(apply_roll(tn_reshape(x, TN_SHAPE(x->count)), &shift), tn_shape(x)));
}
