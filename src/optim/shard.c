/* Sharing an optimizer's state out between the ranks, a whole parameter's to each. */
#include "optim/optimizer.h"

#include "backend/mpi/world.h"
#include "core/memory.h"

#include <tenon/distributed.h>
#include <tenon/view.h>

#define OP "dist_shard_optimizer"

bool tn_is_elsewhere(const tn_parameter_state *state) {
    return state->keeper && state->keeper - 1 != tn_dist_rank();
}

void tn_drop_foreign_state(tn_optimizer *optimizer) {
    for (tn_group *g = optimizer->groups; g < optimizer->groups + optimizer->group_count; g++)
        for (int i = 0; i < g->count; i++)
            for (int k = 0; tn_is_elsewhere(&g->states[i]) && k < TN_KEPT_STEP; k++)
                tn_assign(&g->states[i].kept[k], NULL);
}

/* The most elements of a parameter that has no keeper yet, or -1. */
static int64_t largest_unassigned(const tn_group *group) {
    int64_t most = -1;
    for (int i = 0; i < group->count; i++)
        if (!group->states[i].keeper && group->parameters[i]->count > most)
            most = group->parameters[i]->count;
    return most;
}

static int lightest_rank(const int64_t *loads) {
    int lightest = 0;
    for (int rank = 1; rank < tn_dist_world_size(); rank++)
        lightest = loads[rank] < loads[lightest] ? rank : lightest;
    return lightest;
}

void tn_assign_keepers(tn_optimizer *optimizer, tn_group *group) {
    for (int64_t size; optimizer->loads && (size = largest_unassigned(group)) >= 0;)
        for (int i = 0; i < group->count; i++) {
            if (group->states[i].keeper || group->parameters[i]->count != size)
                continue;
            int rank = lightest_rank(optimizer->loads);
            optimizer->loads[rank] += size;
            group->states[i].keeper = rank + 1;
        }
}

tn_status tn_dist_shard_optimizer(tn_optimizer *optimizer) {
    TN_TRY(tn_check_pointer(OP, "optimizer", optimizer));
    if (optimizer->method->minimize)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, OP, "the state of %s cannot be shared out",
                       optimizer->method->name);
    TN_TRY(tn_join_world());
    if (optimizer->loads || tn_dist_world_size() == 1)
        return TN_OK;
    if (!(optimizer->loads = tn_calloc((size_t)tn_dist_world_size(), sizeof(int64_t))))
        return TN_ERROR_OUT_OF_MEMORY;
    tn_watch_optimizer(optimizer);
    optimizer->changes++;
    for (int g = 0; g < optimizer->group_count; g++)
        tn_assign_keepers(optimizer, &optimizer->groups[g]);
    tn_drop_foreign_state(optimizer);
    return TN_OK;
}

tn_status tn_spread_updates(const tn_group *group) {
    for (int i = 0; i < group->count; i++)
        if (group->states[i].keeper && tn_is_moving(group->parameters[i]))
            TN_TRY(tn_dist_broadcast(group->parameters[i], group->states[i].keeper - 1));
    return TN_OK;
}

tn_tensor *tn_fetch_kept(const tn_group *group, int index, int place) {
    const tn_parameter_state *state = &group->states[index];
    const tn_tensor *parameter = group->parameters[index];
    tn_tensor *own = state->kept[place];
    if (!state->keeper || place == TN_KEPT_STEP)
        return own;
    tn_tensor *exists = tn_scalar(own != NULL, TN_BOOL);
    if (tn_dist_broadcast(exists, state->keeper - 1))
        return tn_failure();
    if (tn_item(exists) != 1)
        return NULL;
    tn_tensor *copy = tn_empty_on(TN_CPU, tn_shape_of(parameter),
                                  tn_compute_dtype(parameter->dtype), TN_ROW_MAJOR);
    return (own && tn_copy_from(copy, own)) || tn_dist_broadcast(copy, state->keeper - 1)
               ? tn_failure()
               : copy;
}
