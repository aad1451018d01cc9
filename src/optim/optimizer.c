/* An optimizer's groups of parameters, and their options. */
#include "optim/optimizer.h"

#include "core/memory.h"
#include "graph/trace.h"
#include "io/names.h"

#include <math.h>
#include <string.h>
#include <tenon/autograd.h>
#include <tenon/view.h>

static void free_group(tn_group *group) {
    for (int i = 0; i < group->count; i++) {
        tn_release(group->parameters[i]);
        tn_free_parameter_state(&group->states[i]);
    }
    for (int i = 0; i < TN_MAX_OPTIONS; i++)
        tn_release(group->options[i]);
    for (int i = 0; i < group->bank_count; i++)
        tn_free_bank(&group->banks[i]);
    tn_free(group->banks);
    tn_free(group->parameters);
    tn_free(group->states);
}

static void finalize(void *object) {
    tn_optimizer *optimizer = object;
    for (int i = 0; i < optimizer->group_count; i++)
        free_group(&optimizer->groups[i]);
    tn_free(optimizer->groups);
    tn_table_free(&optimizer->group_of);
    tn_free(optimizer->loads);
    tn_release(optimizer->history);
}

void tn_watch_optimizer(const tn_optimizer *optimizer) {
    if (optimizer)
        tn_watch_bytes(optimizer, &optimizer->changes, sizeof optimizer->changes);
}

static void count_change(tn_optimizer *optimizer) {
    tn_watch_optimizer(optimizer);
    optimizer->changes++;
}

/* Groups */

/* The table may name a group that then failed to be added, so the group has the last word. */
static bool is_grouped(const tn_optimizer *optimizer, const tn_tensor *t) {
    int number = tn_table_find(&optimizer->group_of, (uintptr_t)t);
    if (number < 0 || number >= optimizer->group_count)
        return false;
    const tn_group *group = &optimizer->groups[number];
    for (int i = 0; i < group->count; i++)
        if (group->parameters[i] == t)
            return true;
    return false;
}

static tn_status check_parameter(const char *op, const tn_optimizer *optimizer, tn_tensor *t,
                                 int place) {
    if (!tn_isdtype(t->dtype, TN_KIND_INEXACT))
        return tn_fail(TN_ERROR_UNSUPPORTED_DTYPE, op,
                       "parameter %d is %s, not floating-point or complex", place,
                       tn_dtype_name(t->dtype));
    if (!tn_is_leaf(t))
        return tn_fail(TN_ERROR_CANNOT_SET_VARIABLE, op,
                       "parameter %d is a result of %s, and only leaves collect gradients", place,
                       tn_grad_fn(t));
    if (tn_is_read_only(t) || tn_overlaps_itself(t))
        return tn_fail(TN_ERROR_CANNOT_SET_VARIABLE, op,
                       "parameter %d is read-only or a broadcast; use tn_copy", place);
    if (is_grouped(optimizer, t))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "parameter %d is in another group already",
                       place);
    return TN_OK;
}

static tn_status fill_group(const char *op, tn_optimizer *optimizer, tn_tensors parameters,
                            tn_group *group) {
    tn_dict *distinct = tn_dict_new();
    for (int i = 0; i < parameters.count; i++) {
        tn_tensor *t = parameters.values[i];
        TN_TRY(check_parameter(op, optimizer, t, i));
        if (optimizer->method->precondition &&
            (t->rank != 2 || !tn_isdtype(t->dtype, TN_KIND_FLOAT)))
            return tn_fail(TN_ERROR_WRONG_RANK, op,
                           "parameter %d is %s of shape %s, not a real matrix; give it to adamw", i,
                           tn_dtype_name(t->dtype), TN_SHAPE_TEXT(t));
        TN_TRY(tn_dict_set(distinct, tn_id_text(t).text, t));
        TN_TRY(tn_table_set(&optimizer->group_of, (uintptr_t)t, optimizer->group_count));
    }
    parameters = tn_dict_values(distinct);
    group->parameters = tn_calloc((size_t)parameters.count, sizeof(tn_tensor *));
    group->states = tn_calloc((size_t)parameters.count, sizeof(tn_parameter_state));
    if (!group->parameters || !group->states)
        return TN_ERROR_OUT_OF_MEMORY;
    for (; group->count < parameters.count; group->count++)
        group->parameters[group->count] = tn_retain(parameters.values[group->count]);
    for (int i = 0; i < optimizer->method->option_count; i++) {
        group->values[i] = optimizer->defaults[i];
        group->options[i] = tn_retain(tn_scalar(group->values[i], TN_F64));
    }
    return TN_OK;
}

static tn_status add_group(const char *op, tn_optimizer *optimizer, tn_tensors parameters) {
    TN_TRY(tn_check_pointer(op, "optimizer", optimizer));
    TN_TRY(tn_check_tensors(op, parameters));
    TN_TRY(tn_reserve(&optimizer->groups, &optimizer->capacity, (size_t)optimizer->group_count + 1,
                      sizeof(tn_group)));
    if (optimizer->method->minimize && optimizer->group_count)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "%s takes only one group",
                       optimizer->method->name);
    tn_group group = {.initial_lr = NAN};
    count_change(optimizer);
    tn_scope_begin();
    fill_group(op, optimizer, parameters, &group);
    tn_status status = tn_scope_end_status();
    if (status) {
        free_group(&group);
        return status;
    }
    tn_assign_keepers(optimizer, &group);
    optimizer->groups[optimizer->group_count++] = group;
    return TN_OK;
}

tn_status tn_optimizer_add_group(tn_optimizer *optimizer, tn_tensors parameters) {
    return add_group("optimizer_add_group", optimizer, parameters);
}

tn_optimizer *tn_optimizer_new(const tn_method *method, const double *values,
                               tn_tensors parameters) {
    for (int i = 0; i < method->option_count; i++)
        if (tn_check_option(method->name, &method->options[i], values[i]))
            return NULL;
    if (parameters.count < 1) {
        tn_fail(TN_ERROR_TOO_FEW_TENSORS, method->name, "there are no parameters to optimize");
        return NULL;
    }
    tn_scope_begin();
    tn_optimizer *optimizer = tn_give(tn_object_new(sizeof *optimizer, finalize));
    if (optimizer) {
        optimizer->method = method;
        memcpy(optimizer->defaults, values, (size_t)method->option_count * sizeof *values);
        add_group(method->name, optimizer, parameters);
    }
    return tn_scope_end_with_object(optimizer);
}

int tn_optimizer_group_count(const tn_optimizer *optimizer) {
    return optimizer ? optimizer->group_count : 0;
}

static tn_status check_group(const char *op, const tn_optimizer *optimizer, int group) {
    TN_TRY(tn_check_pointer(op, "optimizer", optimizer));
    if (group < 0 || group >= optimizer->group_count)
        return tn_fail(TN_ERROR_INDEX_OUT_OF_RANGE, op, "there is no group %d among %d", group,
                       optimizer->group_count);
    return TN_OK;
}

tn_tensors tn_optimizer_parameters(const tn_optimizer *optimizer, int group) {
    if (check_group("optimizer_parameters", optimizer, group))
        return (tn_tensors){NULL, 0};
    return (tn_tensors){optimizer->groups[group].parameters, optimizer->groups[group].count};
}

void tn_optimizer_zero_grad(tn_optimizer *optimizer) {
    tn_watch_optimizer(optimizer);
    for (int g = 0; g < tn_optimizer_group_count(optimizer); g++)
        for (int i = 0; i < optimizer->groups[g].count; i++)
            tn_set_grad(optimizer->groups[g].parameters[i], NULL);
}

/* Options */

tn_status tn_check_option(const char *op, const tn_option *option, double value) {
    const struct {
        bool holds;
        const char *text;
    } ranges[] = {[TN_NOT_NEGATIVE] = {value >= 0 && isfinite(value), "finite and at least 0"},
                  [TN_BELOW_ONE] = {value >= 0 && value < 1, "at least 0 and below 1"},
                  [TN_ANY_FINITE] = {isfinite(value), "finite"},
                  [TN_FLAG] = {value == 0 || value == 1, "0 or 1"},
                  [TN_WHOLE] = {value >= 0 && value <= INT32_MAX && value == floor(value),
                                "a whole number from 0 to below 2^31"}};
    if (ranges[option->range].holds)
        return TN_OK;
    return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "%s is %g, but must be %s", option->name, value,
                   ranges[option->range].text);
}

static tn_status find_option(const char *op, const tn_optimizer *optimizer, int group,
                             const char *name, int *place) {
    TN_TRY(check_group(op, optimizer, group));
    TN_TRY(tn_check_pointer(op, "name", name));
    const tn_method *method = optimizer->method;
    for (*place = 0; *place < method->option_count; ++*place)
        if (strcmp(method->options[*place].name, name) == 0)
            return TN_OK;
    return tn_fail(TN_ERROR_NAME_NOT_FOUND, op, "tn_%s_options has no \"%s\"", method->name, name);
}

static tn_status set_option(const char *op, tn_optimizer *optimizer, int group, const char *name,
                            double value) {
    int place = 0;
    TN_TRY(find_option(op, optimizer, group, name, &place));
    TN_TRY(tn_check_option(op, &optimizer->method->options[place], value));
    double old = optimizer->groups[group].values[place];
    if (optimizer->method->options[place].range == TN_WHOLE ? value != old
                                                            : (value == 0) != (old == 0))
        count_change(optimizer);
    tn_scope_begin();
    if (!tn_set_value(optimizer->groups[group].options[place], tn_scalar(value, TN_F64)))
        optimizer->groups[group].values[place] = value;
    return tn_scope_end_status();
}

tn_status tn_optimizer_set_option(tn_optimizer *optimizer, int group, const char *name,
                                  double value) {
    return set_option("optimizer_set_option", optimizer, group, name, value);
}

tn_status tn_optimizer_set_lr(tn_optimizer *optimizer, double lr) {
    TN_TRY(tn_check_pointer("optimizer_set_lr", "optimizer", optimizer));
    for (int group = 0; group < optimizer->group_count; group++)
        TN_TRY(set_option("optimizer_set_lr", optimizer, group, "lr", lr));
    return TN_OK;
}

double tn_optimizer_option(const tn_optimizer *optimizer, int group, const char *name) {
    int place = 0;
    if (find_option("optimizer_option", optimizer, group, name, &place))
        return NAN;
    return optimizer->groups[group].values[place];
}
