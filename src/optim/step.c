/* One step of an optimizer: the two programs of method.h, and the state that they run on. */
#include "autograd/leaf.h"
#include "graph/trace.h"
#include "ops/program.h"
#include "optim/optimizer.h"

#include <float.h>
#include <tenon/tenon.h>

#define OP "optimizer_step"

/* State */

bool tn_step_keeps(const tn_method *method, const double *values, const tn_tensor *parameter,
                   int place) {
    if (place == TN_KEPT_MASTER)
        return tn_compute_dtype(parameter->dtype) != parameter->dtype;
    return place == TN_KEPT_STEP || (place == 0 && method->precondition) ||
           place < tn_update_states(method->update(values));
}

static tn_status make_state(const tn_method *method, tn_group *group, int index) {
    TN_TRY(tn_follow_parameter(method, group, index));
    tn_tensor **kept = group->states[index].kept;
    for (int k = tn_is_elsewhere(&group->states[index]) ? TN_KEPT_STEP : 0; k < TN_KEPT_COUNT; k++)
        if (!kept[k] && tn_step_keeps(method, group->values, group->parameters[index], k) &&
            !(kept[k] = tn_kept_new(group, index, k)))
            return tn_raised();
    return TN_OK;
}

/* Programs */

/* A program, and the tensors that it loads and stores. */
typedef struct {
    tn_program program;
    int input_count;
    tn_tensor *inputs[TN_MAX_PROGRAM_INPUTS];
    tn_tensor *targets[TN_MAX_PROGRAM_OUTPUTS];
} job;

static void begin(job *j, tn_dtype dtype) {
    tn_program_begin(&j->program, dtype);
    j->input_count = 0;
}

static tn_register load(job *j, tn_tensor *t) {
    j->inputs[j->input_count] = t;
    return tn_emit_load(&j->program, j->input_count++, t->dtype);
}

static void store(job *j, tn_tensor *t, tn_register value) {
    j->targets[j->program.output_count] = t;
    tn_emit_store(&j->program, tn_emit_cast(&j->program, value, t->dtype));
}

static tn_status run(const job *j) {
    return tn_apply_program_into(OP, &j->program, (tn_tensors){j->inputs, j->input_count},
                                 j->targets);
}

/* For all of a bank at once, since a launch costs more than this arithmetic. */
static tn_status compute_scalars(const tn_method *method, const tn_group *group,
                                 const tn_bank *bank, tn_tensor *moving) {
    TN_TRY(tn_status_of(moving));
    job j;
    tn_program *program = &j.program;
    begin(&j, TN_F64);
    tn_register options[TN_MAX_OPTIONS], scalars[TN_MAX_SCALARS];
    for (int k = 0; k < method->option_count; k++)
        options[k] = load(&j, group->options[k]);
    tn_register steps = load(&j, bank->steps);
    tn_register more_steps = method->prepare(program, options, steps, scalars);
    store(&j, bank->steps, WHERE(load(&j, moving), more_steps, steps));
    for (int k = 0; k < method->scalar_count; k++)
        store(&j, bank->scalars[k], scalars[k]);
    return run(&j);
}

/* A complex tensor as a view of real pairs. A conjugated parameter has no such view, so it is
 * updated as it is stored, with its gradient and state conjugated to match. */
static tn_tensor *as_pairs(tn_tensor *t, const tn_tensor *parameter) {
    if (!tn_isdtype(t->dtype, TN_KIND_COMPLEX))
        return t;
    return tn_view_as_real(parameter->conj ? tn_conj(t) : t);
}

/* The master copy, wherever it still rounds to the parameter: others may have written that. */
static tn_register emit_exact_value(tn_program *program, tn_register parameter, tn_register master,
                                    tn_dtype dtype) {
    return WHERE(EQ(CAST(master, dtype), parameter), master, parameter);
}

/* Replaces the registers in `state`, and returns the new parameter. */
static tn_register emit_update(tn_program *program, tn_update update, tn_register p, tn_register g,
                               tn_register *state, const tn_register *s) {
#define VALUE tn_register
#define LEAST_NORMAL (program->dtype == TN_F64 ? DBL_MIN : FLT_MIN)
#include "kernel/update.def"
    program->update = update;
    return p;
}

/* The operands are in the order that kernel/update.h asks for. */
static tn_status update_parameter(const tn_method *method, const tn_group *group, int index) {
    tn_tensor *parameter = group->parameters[index], *pairs = as_pairs(parameter, parameter);
    const tn_parameter_state *own = &group->states[index];
    tn_tensor *master = own->kept[TN_KEPT_MASTER], *states[TN_MAX_STATES];
    tn_update update = method->update(group->values);
    int state_count = tn_update_states(update);
    job j;
    tn_program *program = &j.program;
    begin(&j, tn_working_dtype(parameter));

    tn_register p = load(&j, pairs), state[TN_MAX_STATES] = {0}, scalars[TN_MAX_SCALARS] = {0};
    tn_tensor *grad = as_pairs(tn_grad(parameter), parameter);
    if (method->precondition)
        grad = method->precondition(group->values, group->options, grad, own->kept[0]);
    TN_TRY(tn_status_of(grad));
    tn_register g = load(&j, grad);
    for (int k = 0; k < state_count; k++)
        state[k] = load(&j, states[k] = as_pairs(own->kept[k], parameter));
    for (int k = 0; k < method->scalar_count; k++)
        scalars[k] = CAST(load(&j, own->scalars[k]), program->dtype);
    if (master)
        p = emit_exact_value(program, p, load(&j, master), pairs->dtype);

    p = emit_update(program, update, p, g, state, scalars);

    store(&j, pairs, p);
    for (int k = 0; k < state_count; k++)
        store(&j, states[k], state[k]);
    if (master)
        store(&j, master, p);
    return run(&j);
}

/* Parameters that perhaps no rank has used */

static tn_tensor *grad_counts(const tn_tensor *parameter) {
    return parameter->anchor ? tn_leaf_grad_counts(parameter->anchor->leaf) : NULL;
}

/* A bank's `moving`, less the parameters whose gradient does not count. */
static tn_tensor *truly_moving(const tn_group *group, const tn_bank *bank) {
    tn_tensor *moving = bank->moving;
    for (int i = 0; i < group->count; i++) {
        tn_tensor *counts = bank->marks[i] ? grad_counts(group->parameters[i]) : NULL;
        if (!counts)
            continue;
        moving = moving == bank->moving ? tn_copy(moving) : moving;
        if (tn_copy_from(tn_select(moving, 0, i), counts))
            return tn_failure();
    }
    return moving;
}

/* Takes the update back unless the gradient counts, so that the same launches serve both cases. */
static tn_status update_if_used(const tn_method *method, const tn_group *group, int index) {
    tn_tensor *counts = grad_counts(group->parameters[index]);
    if (!counts)
        return update_parameter(method, group, index);
    tn_tensor *written[TN_KEPT_COUNT], *before[TN_KEPT_COUNT];
    for (int k = 0; k < TN_KEPT_COUNT; k++) {
        written[k] = k == TN_KEPT_STEP ? group->parameters[index] : group->states[index].kept[k];
        before[k] = written[k] ? tn_copy(written[k]) : NULL;
        TN_TRY(before[k] ? tn_status_of(before[k]) : TN_OK);
    }
    TN_TRY(update_parameter(method, group, index));
    for (int k = 0; k < TN_KEPT_COUNT; k++)
        if (written[k])
            TN_TRY(tn_copy_from(written[k], tn_where(counts, written[k], before[k])));
    return TN_OK;
}

/* Steps */

static tn_status step_group(const tn_method *method, tn_group *group) {
    for (int b = 0; b < group->bank_count; b++) {
        bool any = false;
        TN_TRY(tn_mark_moving(group, b, &any));
        const tn_bank *bank = &group->banks[b];
        TN_TRY(any ? compute_scalars(method, group, bank, truly_moving(group, bank)) : TN_OK);
    }
    for (int i = 0; i < group->count; i++) {
        if (!tn_is_moving(group->parameters[i]) || tn_is_elsewhere(&group->states[i]))
            continue;
        tn_scope_begin();
        update_if_used(method, group, i);
        TN_TRY(tn_scope_end_status());
    }
    return TN_OK;
}

tn_status tn_optimizer_step(tn_optimizer *optimizer) {
    TN_TRY(tn_check_no_pending_error(OP));
    TN_TRY(tn_check_pointer(OP, "optimizer", optimizer));
    if (optimizer->method->minimize)
        return tn_fail(
            TN_ERROR_BAD_ARGUMENT, OP,
            "%s needs a closure that works the loss out again; use tn_optimizer_step_with",
            optimizer->method->name);
    tn_watch_optimizer(optimizer);
    /* All the state comes first, so that a lack of memory for it leaves no step half made. */
    for (int g = 0; g < optimizer->group_count; g++)
        for (int i = 0; i < optimizer->groups[g].count; i++)
            if (tn_is_moving(optimizer->groups[g].parameters[i]))
                TN_TRY(make_state(optimizer->method, &optimizer->groups[g], i));
    tn_scope_begin();
    tn_no_grad();
    tn_set_autocast(TN_F32);
    tn_status status = TN_OK;
    for (int g = 0; g < optimizer->group_count && !status; g++)
        status = step_group(optimizer->method, &optimizer->groups[g]);
    for (int g = 0; optimizer->loads && g < optimizer->group_count && !status; g++)
        status = tn_spread_updates(&optimizer->groups[g]);
    return tn_scope_end_status();
}

tn_tensor *tn_optimizer_step_with(tn_optimizer *optimizer, tn_function *closure) {
    if (tn_check_no_pending_error(OP) || tn_check_pointer(OP, "optimizer", optimizer) ||
        tn_check_pointer(OP, "closure", closure))
        return tn_failure();
    tn_scope_begin();
    tn_set_grad_enabled(true);
    if (optimizer->method->minimize)
        return tn_scope_end_with(optimizer->method->minimize(optimizer, closure));
    tn_tensor *loss = tn_invoke(closure, (tn_tensors){NULL, 0});
    if (!loss->error)
        tn_optimizer_step(optimizer);
    return tn_scope_end_with(loss);
}
