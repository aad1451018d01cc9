/* An optimizer's options and state as named tensors, and back. */
#include "optim/optimizer.h"

#include <stdio.h>
#include <tenon/create.h>
#include <tenon/module.h>
#include <tenon/view.h>

#define LOAD "optimizer_load_state_dict"
#define HISTORY "state.0."

static tn_text option_key(const tn_method *method, int group, int option) {
    tn_text key;
    (void)snprintf(key.text, sizeof key.text, "param_groups.%d.%s", group,
                   method->options[option].name);
    return key;
}

/* Empty if the method keeps nothing at that place. */
static tn_text kept_key(const tn_method *method, int parameter, int place) {
    const char *name = place == TN_KEPT_STEP     ? "step"
                       : place == TN_KEPT_MASTER ? "master"
                                                 : method->states[place];
    tn_text key = {""};
    if (name)
        (void)snprintf(key.text, sizeof key.text, "state.%d.%s", parameter, name);
    return key;
}

/* One parameter, by its number across all the groups. */
typedef struct {
    const tn_method *method;
    int number;
    tn_group *group;
    int index; /* in the group */
    tn_tensor **kept;
} slot;

typedef tn_status slot_fn(const slot *s, tn_dict *own, const tn_dict *incoming);

static tn_status for_each_slot(const tn_optimizer *optimizer, slot_fn *action, tn_dict *own,
                               const tn_dict *incoming) {
    int number = 0;
    for (int g = 0; g < optimizer->group_count; g++) {
        tn_group *group = &optimizer->groups[g];
        for (int i = 0; i < group->count; i++) {
            slot s = {optimizer->method, number++, group, i, group->states[i].kept};
            TN_TRY(action(&s, own, incoming));
        }
    }
    return TN_OK;
}

/* Copies, since the host keeps the options too and would miss a write. */
static tn_dict *list_options(const tn_optimizer *optimizer) {
    tn_dict *dict = tn_dict_new();
    for (int g = 0; g < optimizer->group_count; g++)
        for (int k = 0; k < optimizer->method->option_count; k++)
            tn_dict_set(dict, option_key(optimizer->method, g, k).text,
                        tn_scalar(optimizer->groups[g].values[k], TN_F64));
    return dict;
}

static tn_status list_kept(const slot *s, tn_dict *own, const tn_dict *incoming) {
    (void)incoming;
    for (int k = 0; k < TN_KEPT_COUNT; k++) {
        tn_tensor *kept = tn_fetch_kept(s->group, s->index, k);
        if (kept)
            TN_TRY(tn_dict_set(own, kept_key(s->method, s->number, k).text, kept));
    }
    return TN_OK;
}

tn_dict *tn_optimizer_state_dict(const tn_optimizer *optimizer) {
    if (tn_check_pointer("optimizer_state_dict", "optimizer", optimizer))
        return NULL;
    tn_scope_begin();
    tn_dict *dict = list_options(optimizer);
    for_each_slot(optimizer, list_kept, dict, NULL);
    if (optimizer->history)
        tn_dict_update(dict, HISTORY, optimizer->history);
    return tn_scope_end_with_object(dict);
}

/* Lists the tensors that are to receive a parameter's state: those that it has, which a recorded
 * step may be using, or else new ones. If any of the state comes, what every step needs must. */
static tn_status list_targets(const slot *s, tn_dict *own, const tn_dict *incoming) {
    static const double all_off[TN_MAX_OPTIONS];
    const tn_tensor *parameter = s->group->parameters[s->index];
    bool comes[TN_KEPT_COUNT], any = false;
    for (int k = 0; k < TN_KEPT_COUNT; k++) {
        tn_text key = kept_key(s->method, s->number, k);
        comes[k] = *key.text && tn_dict_find(incoming, key.text) &&
                   (k != TN_KEPT_MASTER || tn_step_keeps(s->method, all_off, parameter, k));
        any |= comes[k];
    }
    TN_TRY(any ? tn_follow_parameter(s->method, s->group, s->index) : TN_OK);
    for (int k = 0; any && k < TN_KEPT_COUNT; k++)
        if (comes[k] || (k != TN_KEPT_MASTER && tn_step_keeps(s->method, all_off, parameter, k)))
            TN_TRY(tn_dict_set(own, kept_key(s->method, s->number, k).text,
                               s->kept[k] ? s->kept[k]
                                          : tn_result(tn_kept_new(s->group, s->index, k))));
    return TN_OK;
}

static tn_status adopt_targets(const slot *s, tn_dict *own, const tn_dict *incoming) {
    (void)incoming;
    for (int k = 0; k < TN_KEPT_COUNT; k++) {
        tn_tensor *loaded = tn_dict_find(own, kept_key(s->method, s->number, k).text);
        if (loaded)
            tn_assign(&s->kept[k], loaded);
        else if (s->kept[k])
            TN_TRY(tn_fill_(s->kept[k], 0));
    }
    return TN_OK;
}

/* One that is missing or misshapen is left for tn_load_state_into to list. */
static tn_status check_options(const tn_optimizer *optimizer, const tn_dict *state) {
    const tn_method *method = optimizer->method;
    for (int g = 0; g < optimizer->group_count; g++)
        for (int k = 0; k < method->option_count; k++) {
            tn_tensor *value = tn_dict_find(state, option_key(method, g, k).text);
            if (value && value->rank == 0)
                TN_TRY(tn_check_option(LOAD, &method->options[k], tn_item(value)));
        }
    return TN_OK;
}

/* Loads the options into `targets`, and replaces the history by a copy of the one that comes. */
static tn_status load_history(tn_optimizer *optimizer, tn_dict *targets, const tn_dict *state) {
    tn_dict *history = tn_dict_under(state, HISTORY);
    TN_TRY(history ? optimizer->method->check_history(optimizer, history) : tn_raised());
    for (int i = 0; i < tn_dict_count(history); i++)
        TN_TRY(tn_dict_set(history, tn_dict_name(history, i),
                           tn_copy(tn_detach(tn_dict_values(history).values[i]))));
    TN_TRY(tn_dict_update(targets, HISTORY, history));
    TN_TRY(tn_load_state_into(targets, state, true));
    tn_release(optimizer->history);
    optimizer->history = tn_dict_count(history) ? tn_retain(history) : NULL;
    return TN_OK;
}

static tn_status load_slots(tn_optimizer *optimizer, tn_dict *targets, const tn_dict *state) {
    TN_TRY(for_each_slot(optimizer, list_targets, targets, state));
    TN_TRY(tn_load_state_into(targets, state, true));
    return for_each_slot(optimizer, adopt_targets, targets, NULL);
}

static tn_status load_state(tn_optimizer *optimizer, const tn_dict *state) {
    const tn_method *method = optimizer->method;
    TN_TRY(check_options(optimizer, state));
    tn_dict *targets = list_options(optimizer);
    TN_TRY((method->minimize ? load_history : load_slots)(optimizer, targets, state));
    for (int g = 0; g < optimizer->group_count; g++)
        for (int k = 0; k < method->option_count; k++)
            TN_TRY(tn_optimizer_set_option(
                optimizer, g, method->options[k].name,
                tn_item(tn_dict_find(targets, option_key(method, g, k).text))));
    return TN_OK;
}

tn_status tn_optimizer_load_state_dict(tn_optimizer *optimizer, const tn_dict *state) {
    TN_TRY(tn_check_pointer(LOAD, "optimizer", optimizer));
    TN_TRY(tn_check_pointer(LOAD, "state", state));
    tn_scope_begin();
    load_state(optimizer, state);
    tn_drop_foreign_state(optimizer);
    return tn_scope_end_status();
}
