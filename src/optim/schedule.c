/* Schedules of the learning rate. The host works each rate out, and writes it into the tensor that
 * steps read. */
#include "core/memory.h"
#include "graph/trace.h"
#include "optim/optimizer.h"

#include <string.h>
#include <tenon/tenon.h>

typedef enum { STEP, MULTI_STEP, LINEAR, CONSTANT, COSINE, RESTARTS, LAMBDA, SEQUENTIAL } formula;

struct tn_scheduler {
    tn_object object;
    tn_optimizer *optimizer;
    int64_t steps;
    formula kind;
    int64_t period, growth; /* `period` is also the one milestone of a sequence */
    double factor, last_factor, floor;
    int64_t *milestones;
    int milestone_count;
    tn_scheduler *parts[2];
    double (*function)(int64_t step, int group, void *context);
    void *context;
    void (*release)(void *context);
};

static double half_cosine(const tn_scheduler *s, double base, int64_t step, int64_t period) {
    return s->floor + (base - s->floor) * (1 + cos(M_PI * (double)step / (double)period)) / 2;
}

/* The rate at a step, were nothing else to change it. */
static double rate_at(const tn_scheduler *s, double base, int64_t step, int group) {
    int64_t count = 0, period = s->period;
    switch (s->kind) {
    case STEP:
        count = step / period;
        return base * pow(s->factor, (double)count);
    case MULTI_STEP:
        for (int i = 0; i < s->milestone_count; i++)
            count += s->milestones[i] <= step;
        return base * pow(s->factor, (double)count);
    case LINEAR:
        return base * (step >= period ? s->last_factor
                                      : s->factor + (s->last_factor - s->factor) * (double)step /
                                                        (double)period);
    case CONSTANT:
        return step < period ? base * s->factor : base;
    case COSINE:
        return half_cosine(s, base, step, period);
    case RESTARTS:
        for (step = s->growth == 1 ? step % period : step; step >= period;) {
            step -= period;
            period = period > INT64_MAX / s->growth ? INT64_MAX : period * s->growth;
        }
        return half_cosine(s, base, step, period);
    case LAMBDA:
        return base * s->function(step, group, s->context);
    default:
        return step < period ? rate_at(s->parts[0], base, step, group)
                             : rate_at(s->parts[1], base, step - period, group);
    }
}

/* The rate at a step, given the one that is set now. As in PyTorch, most formulas keep the share by
 * which something else has changed that. */
static double next_rate(const tn_scheduler *s, double base, double now, int64_t step, int group) {
    if (s->kind == SEQUENTIAL && step != s->period && step != 0)
        return step < s->period ? next_rate(s->parts[0], base, now, step, group)
                                : next_rate(s->parts[1], base, now, step - s->period, group);
    double rate = rate_at(s, base, step, group);
    if (s->kind >= RESTARTS)
        return rate;
    double before = step ? rate_at(s, base, step - 1, group) : base;
    if (now == before || before == s->floor)
        return rate + (now - before);
    return s->floor + (now - s->floor) * (rate - s->floor) / (before - s->floor);
}

/* Checks all the rates before it sets any. */
static tn_status set_rates(const char *op, tn_optimizer *optimizer, const double *rates) {
    for (int g = 0; g < optimizer->group_count; g++)
        TN_TRY(tn_check_option(op, &optimizer->method->options[0], rates[g]));
    if (tn_this_thread.trace)
        tn_this_thread.trace->unrepeatable = "it steps a scheduler; do that outside";
    for (int g = 0; g < optimizer->group_count; g++)
        TN_TRY(tn_optimizer_set_option(optimizer, g, "lr", rates[g]));
    return TN_OK;
}

static double base_of(tn_group *group) {
    if (isnan(group->initial_lr))
        group->initial_lr = group->values[0];
    return group->initial_lr;
}

static tn_status move_to(const char *op, tn_scheduler *s, int64_t step) {
    tn_optimizer *optimizer = s->optimizer;
    tn_scope_begin();
    int count = optimizer->group_count;
    double *rates = tn_scope_alloc((size_t)count, sizeof *rates);
    for (int g = 0; rates && g < count; g++)
        rates[g] =
            next_rate(s, base_of(&optimizer->groups[g]), optimizer->groups[g].values[0], step, g);
    if (rates && count == optimizer->group_count && !tn_pending_error() &&
        !set_rates(op, optimizer, rates))
        s->steps = step;
    return tn_scope_end_status();
}

tn_status tn_scheduler_step(tn_scheduler *scheduler) {
    const char *op = "scheduler_step";
    TN_TRY(tn_check_no_pending_error(op));
    TN_TRY(tn_check_pointer(op, "scheduler", scheduler));
    return move_to(op, scheduler, scheduler->steps + 1);
}

int64_t tn_scheduler_steps(const tn_scheduler *scheduler) {
    return scheduler ? scheduler->steps : 0;
}

/* Constructors */

static void finalize(void *object) {
    tn_scheduler *s = object;
    tn_release(s->optimizer);
    tn_release(s->parts[0]);
    tn_release(s->parts[1]);
    tn_free(s->milestones);
    if (s->release)
        s->release(s->context);
}

/* Takes over what `settings` holds. */
static tn_scheduler *start(const char *op, tn_optimizer *optimizer, tn_scheduler settings) {
    tn_scheduler *s =
        tn_check_pointer(op, "optimizer", optimizer) ? NULL : tn_object_new(sizeof *s, finalize);
    if (!s) {
        finalize(&settings);
        return NULL;
    }
    memcpy(&s->optimizer, &settings.optimizer, sizeof *s - offsetof(tn_scheduler, optimizer));
    s->optimizer = tn_retain(optimizer);
    if (move_to(op, s, 0) == TN_OK)
        return tn_give(s);
    tn_release(s);
    return NULL;
}

static tn_status check_steps(const char *op, const char *name, int64_t value, int64_t least) {
    if (value >= least)
        return TN_OK;
    return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "%s is %lld, but must be at least %lld", name,
                   (long long)value, (long long)least);
}

static tn_status check_factor(const char *op, const char *name, double value) {
    return tn_check_option(op, &(tn_option){name, TN_NOT_NEGATIVE}, value);
}

tn_scheduler *tn_step_lr(tn_optimizer *optimizer, int64_t step_size, double gamma) {
    const char *op = "step_lr";
    if (check_steps(op, "step_size", step_size, 1) || check_factor(op, "gamma", gamma))
        return NULL;
    return start(op, optimizer, (tn_scheduler){.kind = STEP, .period = step_size, .factor = gamma});
}

tn_scheduler *tn_multi_step_lr(tn_optimizer *optimizer, tn_ints milestones, double gamma) {
    const char *op = "multi_step_lr";
    if (check_steps(op, "the number of milestones", milestones.count, 0) ||
        (milestones.count && tn_check_pointer(op, "milestones", milestones.values)) ||
        check_factor(op, "gamma", gamma))
        return NULL;
    tn_scheduler s = {.kind = MULTI_STEP, .factor = gamma, .milestone_count = milestones.count};
    if (!(s.milestones = tn_calloc((size_t)milestones.count + 1, sizeof(int64_t))))
        return NULL;
    for (int i = 0; i < milestones.count; i++)
        s.milestones[i] = milestones.values[i];
    return start(op, optimizer, s);
}

tn_scheduler *tn_linear_lr(tn_optimizer *optimizer, double start_factor, double end_factor,
                           int64_t total_iters) {
    const char *op = "linear_lr";
    if (check_factor(op, "start_factor", start_factor) ||
        check_factor(op, "end_factor", end_factor) ||
        check_steps(op, "total_iters", total_iters, 0))
        return NULL;
    return start(op, optimizer,
                 (tn_scheduler){.kind = LINEAR,
                                .period = total_iters,
                                .factor = start_factor,
                                .last_factor = end_factor});
}

tn_scheduler *tn_constant_lr(tn_optimizer *optimizer, double factor, int64_t total_iters) {
    const char *op = "constant_lr";
    if (check_factor(op, "factor", factor) || check_steps(op, "total_iters", total_iters, 0))
        return NULL;
    return start(op, optimizer,
                 (tn_scheduler){.kind = CONSTANT, .period = total_iters, .factor = factor});
}

tn_scheduler *tn_cosine_annealing_lr(tn_optimizer *optimizer, int64_t t_max, double eta_min) {
    const char *op = "cosine_annealing_lr";
    if (check_steps(op, "t_max", t_max, 1) || check_factor(op, "eta_min", eta_min))
        return NULL;
    return start(op, optimizer, (tn_scheduler){.kind = COSINE, .period = t_max, .floor = eta_min});
}

tn_scheduler *tn_cosine_restarts_lr(tn_optimizer *optimizer, int64_t t_0, int64_t t_mult,
                                    double eta_min) {
    const char *op = "cosine_restarts_lr";
    if (check_steps(op, "t_0", t_0, 1) || check_steps(op, "t_mult", t_mult, 1) ||
        check_factor(op, "eta_min", eta_min))
        return NULL;
    return start(
        op, optimizer,
        (tn_scheduler){.kind = RESTARTS, .period = t_0, .growth = t_mult, .floor = eta_min});
}

tn_scheduler *tn_lambda_lr(tn_optimizer *optimizer,
                           double (*factor)(int64_t step, int group, void *context), void *context,
                           void (*release)(void *context)) {
    tn_scheduler s = {.kind = LAMBDA, .function = factor, .context = context, .release = release};
    if (factor)
        return start("lambda_lr", optimizer, s);
    tn_check_pointer("lambda_lr", "factor", NULL);
    finalize(&s);
    return NULL;
}

tn_scheduler *tn_sequential_lr(tn_scheduler *first, int64_t milestone, tn_scheduler *second) {
    const char *op = "sequential_lr";
    if (tn_check_pointer(op, "first", first) || tn_check_pointer(op, "second", second) ||
        check_steps(op, "milestone", milestone, 0))
        return NULL;
    if (first->optimizer != second->optimizer) {
        tn_fail(TN_ERROR_BAD_ARGUMENT, op, "the schedules are on different optimizers");
        return NULL;
    }
    return start(op, first->optimizer,
                 (tn_scheduler){.kind = SEQUENTIAL,
                                .period = milestone,
                                .parts = {tn_retain(first), tn_retain(second)}});
}

/* State */

static const char *const rate_names[] = {"base_lrs", "last_lrs"};

tn_dict *tn_scheduler_state_dict(const tn_scheduler *scheduler) {
    if (tn_check_pointer("scheduler_state_dict", "scheduler", scheduler))
        return NULL;
    tn_optimizer *optimizer = scheduler->optimizer;
    tn_scope_begin();
    tn_dict *state = tn_dict_new();
    tn_dict_set(state, "last_epoch", tn_scalar(scheduler->steps, TN_I64));
    size_t count = (size_t)optimizer->group_count;
    double *rates = tn_scope_alloc(count, sizeof *rates);
    for (int last = 0; rates && last < 2; last++) {
        for (size_t g = 0; g < count; g++)
            rates[g] = last ? optimizer->groups[g].values[0] : base_of(&optimizer->groups[g]);
        tn_dict_set(state, rate_names[last],
                    tn_from_data(rates, count * sizeof *rates, TN_SHAPE((int64_t)count), TN_F64));
    }
    return tn_scope_end_with_object(state);
}

static tn_status load_state(const char *op, tn_scheduler *scheduler, const tn_dict *state) {
    tn_optimizer *optimizer = scheduler->optimizer;
    tn_dict *own = tn_scheduler_state_dict(scheduler);
    TN_TRY(tn_load_state_into(own, state, true));
    const int64_t *steps = tn_data(tn_dict_find(own, "last_epoch"));
    const double *bases = tn_data(tn_dict_find(own, rate_names[0]));
    const double *rates = tn_data(tn_dict_find(own, rate_names[1]));
    if (!steps || !bases || !rates)
        return tn_raised();
    TN_TRY(check_steps(op, "last_epoch", *steps == INT64_MAX ? -1 : *steps, 0));
    for (int g = 0; g < optimizer->group_count; g++)
        TN_TRY(check_factor(op, "a base rate", bases[g]));
    TN_TRY(set_rates(op, optimizer, rates));
    for (int g = 0; g < optimizer->group_count; g++)
        optimizer->groups[g].initial_lr = bases[g];
    scheduler->steps = *steps;
    return TN_OK;
}

tn_status tn_scheduler_load_state_dict(tn_scheduler *scheduler, const tn_dict *state) {
    const char *op = "scheduler_load_state_dict";
    TN_TRY(tn_check_pointer(op, "scheduler", scheduler));
    tn_scope_begin();
    load_state(op, scheduler, state);
    return tn_scope_end_status();
}
