/* Making replicas, finding those that a backward pass concerns, and the module around them. */
#include "distributed/replicas.h"

#include "backend/mpi/world.h"
#include "graph/trace.h"
#include "nn/module.h"

#include <inttypes.h>
#include <tenon/tenon.h>

/* Holds no references: replicas take themselves off. */
static struct {
    pthread_mutex_t lock;
    tn_replicas *newest;
    size_t count;
} living = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void finalize(void *object) {
    tn_replicas *replicas = object;
    pthread_mutex_lock(&living.lock);
    for (tn_replicas **link = &living.newest; *link; link = &(*link)->older)
        if (*link == replicas) {
            *link = replicas->older;
            living.count--;
            break;
        }
    pthread_mutex_unlock(&living.lock);
    tn_release(replicas->weight);
    for (int i = 0; i < replicas->count; i++)
        tn_release(replicas->parameters[i]);
}

static bool is_reached(const tn_replicas *replicas, const tn_walker *walker) {
    for (int i = 0; i < replicas->count; i++)
        if (tn_walk_reaches(walker, tn_collecting_leaf(replicas->parameters[i])))
            return true;
    return false;
}

tn_replicas **tn_reached_replicas(const tn_walker *walker) {
    pthread_mutex_lock(&living.lock);
    tn_replicas **list = tn_scope_alloc(living.count + 1, sizeof(tn_replicas *)), **end = list;
    for (tn_replicas *replicas = living.newest; list && replicas; replicas = replicas->older)
        if (is_reached(replicas, walker) && !(*end++ = tn_give(tn_retain(replicas))))
            list = NULL;
    pthread_mutex_unlock(&living.lock);
    return list;
}

/* A module may be wrapped again while an earlier wrapper awaits its release. The newest counts. */
static void enlist(tn_replicas *replicas) {
    pthread_mutex_lock(&living.lock);
    replicas->older = living.newest;
    living.newest = replicas;
    living.count++;
    pthread_mutex_unlock(&living.lock);
    tn_observe_walks(&tn_averaging);
}

static tn_status check_parameters(const char *op, tn_tensors parameters) {
    TN_TRY(tn_check_tensors(op, parameters));
    for (int i = 0; i < parameters.count; i++)
        if (!tn_is_leaf(parameters.values[i]) || tn_is_meta(parameters.values[i]))
            return tn_fail(TN_ERROR_CANNOT_SET_VARIABLE, op, "parameter %d is %s", i,
                           tn_is_meta(parameters.values[i]) ? "a meta tensor" : "not a leaf");
    return TN_OK;
}

static tn_status broadcast_all(tn_tensors tensors) {
    for (int i = 0; tn_the_world.joined && i < tensors.count; i++)
        TN_TRY(tn_dist_broadcast(tensors.values[i], 0));
    return TN_OK;
}

static tn_replicas *replicate(const char *op, tn_tensors parameters, tn_tensors buffers,
                              const tn_replicas_options *options) {
    if (options->bucket_bytes < 1) {
        tn_fail(TN_ERROR_BAD_ARGUMENT, op, "bucket_bytes is %" PRId64 ", not at least 1",
                options->bucket_bytes);
        return NULL;
    }
    tn_no_grad();
    if (tn_join_world() || check_parameters(op, parameters) || tn_check_tensors(op, buffers) ||
        broadcast_all(parameters) || broadcast_all(buffers))
        return NULL;
    tn_replicas *replicas = tn_give(
        tn_object_new(sizeof *replicas + (size_t)parameters.count * sizeof(tn_tensor *), finalize));
    if (!replicas || tn_status_of(replicas->weight = tn_retain(tn_scalar(1, TN_F64))))
        return NULL;
    replicas->options = *options;
    replicas->syncs = true;
    for (; replicas->count < parameters.count; replicas->count++)
        replicas->parameters[replicas->count] = tn_retain(parameters.values[replicas->count]);
    if (tn_the_world.joined)
        enlist(replicas);
    return replicas;
}

tn_replicas *tn_dist_replicate(tn_tensors parameters, tn_tensors buffers,
                               const tn_replicas_options *options) {
    tn_scope_begin();
    return tn_scope_end_with_object(
        replicate("dist_replicate", parameters, buffers, options ? options : TN_REPLICAS()));
}

tn_status tn_replicas_set_weight(tn_replicas *replicas, tn_tensor *weight) {
    const char *op = "replicas_set_weight";
    TN_TRY(tn_check_pointer(op, "replicas", replicas));
    TN_TRY(tn_check_tensors(op, TN_TENSORS(weight)));
    TN_TRY(tn_check_dtype(op, weight->dtype, TN_KIND_BOOL | TN_KIND_REAL));
    if (weight->count != 1)
        return tn_fail(TN_ERROR_NOT_A_SCALAR, op, "the weight has shape %s, not one element",
                       TN_SHAPE_TEXT(weight));
    if (!replicas->options.weighted)
        return TN_OK;
    tn_scope_begin();
    tn_copy_from(replicas->weight,
                 tn_astype(tn_to(tn_reshape(tn_detach(weight), TN_NO_AXES), TN_CPU), TN_F64));
    return tn_scope_end_status();
}

bool tn_replicas_syncs(const tn_replicas *replicas) {
    if (replicas)
        tn_watch_bytes(replicas, &replicas->syncs, sizeof replicas->syncs);
    return replicas && replicas->syncs;
}

tn_status tn_replicas_set_sync(tn_replicas *replicas, bool sync) {
    TN_TRY(tn_check_pointer("replicas_set_sync", "replicas", replicas));
    tn_watch_bytes(replicas, &replicas->syncs, sizeof replicas->syncs);
    replicas->syncs = sync;
    return TN_OK;
}

tn_tensor *tn_replicas_average(tn_replicas *replicas, tn_tensor *x) {
    const char *op = "replicas_average";
    TN_REQUIRE(op, x);
    if (tn_check_pointer(op, "replicas", replicas) || tn_check_dtype(op, x->dtype, TN_KIND_INEXACT))
        return tn_failure();
    tn_scope_begin();
    tn_tensor *total = tn_copy(replicas->weight);
    tn_dist_all_reduce(total, TN_DIST_SUM);
    tn_dtype wide = tn_compute_dtype(x->dtype);
    tn_tensor *share = tn_astype(tn_divide(replicas->weight, total), wide);
    tn_tensor *mean = tn_chain(share, tn_astype(tn_detach(x), wide));
    tn_dist_all_reduce(mean, TN_DIST_SUM);
    return tn_scope_end_with(tn_astype(mean, x->dtype));
}

/* The module */

/* The search starts at the place where it is likely to be. */
static bool is_replicated(const tn_replicas *replicas, const tn_tensor *parameter, int likely) {
    for (int i = 0; i < replicas->count; i++)
        if (replicas->parameters[(likely + i) % replicas->count] == parameter)
            return true;
    return false;
}

static tn_status check_none_is_new(const tn_replicas *replicas, const tn_module *module) {
    tn_scope_begin();
    tn_dict *named = tn_named_parameters(module);
    for (int i = 0; named && i < tn_dict_count(named); i++) {
        const tn_tensor *parameter = tn_dict_values(named).values[i];
        if (tn_collecting_leaf(parameter) && !is_replicated(replicas, parameter, i))
            tn_fail(TN_ERROR_BAD_ARGUMENT, "dist_data_parallel",
                    "the parameter \"%s\" came after the wrapping, so its gradient would not be "
                    "averaged; wrap the module again",
                    tn_dict_name(named, i));
    }
    return tn_scope_end_status();
}

static tn_tensor *forward(tn_module *self, tn_tensor *x) {
    tn_module *module = tn_module_child(self, "module");
    if (check_none_is_new(self->context, module))
        return tn_failure();
    if (x->rank && tn_the_world.joined)
        tn_replicas_set_weight(self->context, tn_scalar(x->shape[0], TN_F64));
    return tn_forward(module, x);
}

tn_module *tn_dist_data_parallel(tn_module *module, const tn_replicas_options *options) {
    const char *op = "dist_data_parallel";
    if (tn_check_pointer(op, "module", module))
        return NULL;
    tn_scope_begin();
    tn_dict *state = tn_state_dict(module), *named = tn_named_parameters(module);
    tn_dict *buffers = tn_dict_new();
    for (int i = 0; named && i < tn_dict_count(state); i++)
        if (!tn_dict_find(named, tn_dict_name(state, i)))
            tn_dict_set(buffers, tn_dict_name(state, i), tn_dict_values(state).values[i]);
    tn_replicas *replicas = state && named && buffers
                                ? replicate(op, tn_dict_values(named), tn_dict_values(buffers),
                                            options ? options : TN_REPLICAS())
                                : NULL;
    tn_module *wrapper = replicas ? tn_module_new(forward, tn_retain(replicas), tn_release) : NULL;
    if (wrapper)
        tn_module_set_child(wrapper, "module", module);
    return tn_scope_end_with_object(wrapper);
}

tn_replicas *tn_dist_replicas_of(const tn_module *module) {
    const char *op = "dist_replicas_of";
    if (tn_check_pointer(op, "module", module))
        return NULL;
    if (module->forward == forward)
        return module->context;
    tn_fail(TN_ERROR_BAD_ARGUMENT, op, "the module is not from tn_dist_data_parallel");
    return NULL;
}
