/* The transforms that differentiate: vjp and jvp, and grad and hvp on top of them. */
#include "autograd/transform.h"

#include "autograd/walk.h"
#include "ops/rules.h"

#include <inttypes.h>
#include <string.h>

static void finalize_transformed(void *object) {
    tn_release(((tn_transformed *)object)->f);
}

tn_function *tn_transform(tn_body *body, const tn_transformed *settings) {
    if (tn_check_handle(settings->op, "the function", settings->f))
        return NULL;
    size_t counts[2];
    for (int i = 0; i < 2; i++) {
        counts[i] = settings->lists[i].count > 0 ? (size_t)settings->lists[i].count : 0;
        if (counts[i] &&
            tn_check_pointer(settings->op, "a list in the options", settings->lists[i].values))
            return NULL;
    }
    tn_transformed *own = tn_object_new(sizeof *own + (counts[0] + counts[1]) * sizeof(int64_t),
                                        finalize_transformed);
    if (!own)
        return NULL;
    own->op = settings->op;
    own->f = tn_retain(settings->f);
    for (int i = 0; i < 2; i++) {
        int64_t *values = own->storage + (i ? counts[0] : 0);
        if (counts[i])
            memcpy(values, settings->lists[i].values, counts[i] * sizeof(int64_t));
        own->lists[i] = (tn_ints){values, settings->lists[i].count};
        own->numbers[i] = settings->numbers[i];
    }
    return tn_function_new(body, own, tn_release);
}

int *tn_choose_inputs(const char *op, tn_ints argnums, tn_tensors inputs, int *count) {
    *count = argnums.count < 0 ? inputs.count : argnums.count ? argnums.count : 1;
    int *chosen = tn_scope_alloc((size_t)*count, sizeof(int));
    bool *seen = tn_scope_alloc((size_t)inputs.count, sizeof(bool));
    if (!chosen || !seen || (argnums.count > 0 && tn_check_pointer(op, "argnums", argnums.values)))
        return NULL;
    for (int i = 0; i < *count; i++) {
        int64_t given = argnums.count > 0 ? argnums.values[i] : i,
                place = given < 0 ? given + inputs.count : given;
        if (place < 0 || place >= inputs.count)
            tn_fail(TN_ERROR_BAD_ARGUMENT, op, "there is no input %" PRId64 " among %d", given,
                    inputs.count);
        else if (seen[place])
            tn_fail(TN_ERROR_BAD_ARGUMENT, op, "input %" PRId64 " is chosen twice", place);
        else if (!tn_is_differentiable(inputs.values[place]))
            tn_fail(TN_ERROR_UNEXPECTED_DTYPE, op,
                    "input %" PRId64 " is %s, which has no derivatives", place,
                    tn_dtype_name(inputs.values[place]->dtype));
        else {
            seen[chosen[i] = (int)place] = true;
            continue;
        }
        return NULL;
    }
    return chosen;
}

/* Calls `f` under `level`, which it ends. Gives the current results, which may be that level's. */
static tn_list *invoke_and_exit(const char *op, tn_level *level, tn_function *f,
                                tn_tensors inputs) {
    tn_list *raw = tn_invoke_all(f, inputs);
    tn_list *results = raw ? tn_list_new(raw->output_count, raw->count - raw->output_count) : NULL;
    for (int i = 0; results && i < raw->count; i++) {
        tn_tensor *current = tn_current(op, raw->values[i]);
        if (!current || tn_list_set(results, i, current))
            results = NULL;
    }
    tn_level_exit(level);
    return results;
}

/* The graph between a function's chosen inputs and its outputs. */
typedef struct {
    tn_object object;
    const char *op;
    bool once;
    int root_count, target_count;
    tn_list *layouts; /* of the outputs and then those inputs */
    tn_edge edges[];  /* likewise; references */
} recording;

static void finalize_recording(void *object) {
    recording *graph = object;
    for (int i = 0; i < graph->root_count + graph->target_count; i++)
        tn_release(graph->edges[i].node);
    tn_release(graph->layouts);
}

static tn_list *pull_back(tn_tensors seeds, void *context) {
    const recording *graph = context;
    tn_tensor *const *layouts = graph->layouts->values;
    if (seeds.count != graph->root_count) {
        tn_fail(TN_ERROR_BAD_ARGUMENT, graph->op,
                "the function has %d outputs, but its pullback was given %d gradients",
                graph->root_count, seeds.count);
        return NULL;
    }
    for (int i = 0; i < seeds.count; i++)
        if (tn_check_companion(graph->op, "gradient", layouts[i], seeds.values[i]))
            return NULL;
    tn_pass pass = {graph->root_count,
                    graph->edges,
                    seeds.values,
                    graph->target_count,
                    graph->edges + graph->root_count,
                    !graph->once};
    tn_tensor **grads = tn_scope_alloc((size_t)pass.target_count, sizeof(tn_tensor *));
    if (!grads || tn_walk(&pass, grads, NULL))
        return NULL;
    for (int i = 0; i < pass.target_count; i++)
        grads[i] = tn_finish_derivative(grads[i], layouts[pass.root_count + i]);
    return tn_list_of((tn_tensors){grads, pass.target_count});
}

/* The dtype, shape and device of `t`, without its memory. */
static tn_tensor *layout_of(tn_tensor *t) {
    return t->storage ? tn_broadcast_to(tn_to(tn_scalar_like(t, 0), tn_device_of(t)), tn_shape(t))
                      : tn_result(tn_tensor_meta(t));
}

static tn_function *make_pullback(const char *op, bool once, const tn_level *level,
                                  tn_tensors outputs, tn_tensors variables,
                                  tn_node *const *leaves) {
    size_t count = (size_t)outputs.count + (size_t)variables.count;
    recording *graph =
        tn_give(tn_object_new(sizeof *graph + count * sizeof(tn_edge), finalize_recording));
    if (!graph || !(graph->layouts = tn_retain(tn_list_new((int)count, 0))))
        return NULL;
    graph->op = op;
    graph->once = once;
    graph->root_count = outputs.count;
    graph->target_count = variables.count;
    for (int i = 0; i < (int)count; i++) {
        tn_tensor *t = i < outputs.count ? outputs.values[i] : variables.values[i - outputs.count];
        if (i >= outputs.count)
            graph->edges[i].node = tn_retain(leaves[i - outputs.count]);
        else if (t->level == level)
            graph->edges[i] = (tn_edge){.node = tn_retain(t->node), .output = t->output};
        if (tn_list_set(graph->layouts, i, layout_of(t)))
            return NULL;
    }
    return tn_function_new(pull_back, tn_retain(graph), tn_release);
}

/* A copy of a list of tensors that can be changed, in an array of the scope. */
static tn_tensor **working_copy(const char *op, tn_tensors tensors) {
    tn_level *ignored = NULL;
    return tn_current_all(op, tensors, &ignored);
}

tn_list *tn_vjp(const char *op, tn_function *f, tn_tensors primals, tn_ints argnums, bool once,
                tn_function **pullback) {
    int count = 0;
    tn_tensor **inputs = working_copy(op, primals);
    const int *chosen = inputs ? tn_choose_inputs(op, argnums, primals, &count) : NULL;
    tn_tensor **variables = tn_scope_alloc((size_t)count, sizeof(tn_tensor *));
    tn_node **leaves = tn_scope_alloc((size_t)count, sizeof(tn_node *));
    tn_modes modes = tn_this_thread.modes;
    tn_level *level = chosen && variables && leaves ? tn_level_enter(TN_LEVEL_GRAD) : NULL;
    if (!level)
        return NULL;
    for (int i = 0; i < count; i++) {
        tn_tensor *variable = tn_enclose(level, inputs[chosen[i]]);
        leaves[i] = variable->error ? NULL : tn_give(tn_leaf_node_new(sizeof(tn_node)));
        if (leaves[i])
            variable->node = tn_retain(leaves[i]);
        inputs[chosen[i]] = variables[i] = leaves[i] ? variable : tn_failure();
    }
    tn_list *results = invoke_and_exit(op, level, f, (tn_tensors){inputs, primals.count});
    tn_this_thread.modes = modes;
    if (!results || !(*pullback = make_pullback(op, once, level, tn_list_outputs(results),
                                                (tn_tensors){variables, count}, leaves)))
        return NULL;
    for (int i = 0; i < results->count; i++)
        tn_list_set(results, i, tn_below(level, results->values[i]));
    return results;
}

tn_list *tn_func_vjp(tn_function *f, tn_tensors primals, tn_function **pullback,
                     const tn_grad_options *options) {
    if (tn_check_pointer("vjp", "pullback", pullback))
        return NULL;
    *pullback = NULL;
    tn_scope_begin();
    tn_list *results =
        tn_vjp("vjp", f, primals, options ? options->argnums : TN_ALL_AXES, false, pullback);
    if (tn_scope_end_with_all((void *[]){*pullback, results}, 2) == TN_OK)
        return results;
    *pullback = NULL;
    return NULL;
}

static tn_list *call_grad(tn_tensors inputs, void *context) {
    const tn_transformed *self = context;
    int values = (int)self->numbers[0];
    tn_function *pullback;
    tn_list *results = tn_vjp(self->op, self->f, inputs, self->lists[0], true, &pullback);
    if (!results)
        return NULL;
    if (results->output_count != 1 || results->values[0]->rank != 0) {
        if (results->output_count != 1)
            tn_fail(TN_ERROR_NOT_A_SCALAR, self->op,
                    "the function has %d outputs, not one; make the others auxiliary",
                    results->output_count);
        else
            tn_fail(TN_ERROR_NOT_A_SCALAR, self->op,
                    "the function's output has shape %s, not a scalar's; sum it, or use jacrev",
                    TN_SHAPE_TEXT(results->values[0]));
        return NULL;
    }
    tn_list *grads =
        tn_invoke_all(pullback, TN_TENSORS(tn_seed_for(self->op, results->values[0], NULL)));
    tn_list *all = grads ? tn_list_new(values + grads->count, results->count - 1) : NULL;
    if (all) {
        tn_list_set_all(all, 0, (tn_tensors){results->values, values});
        tn_list_set_all(all, values, tn_list_all(grads));
        tn_list_set_all(all, all->output_count, tn_list_aux(results));
    }
    return all;
}

static tn_function *make_grad(const char *op, tn_function *f, tn_ints argnums, bool with_value) {
    return tn_transform(
        call_grad,
        &(tn_transformed){.op = op, .f = f, .lists = {argnums}, .numbers = {with_value}});
}

tn_function *tn_func_grad(tn_function *f, const tn_grad_options *options) {
    return make_grad("grad", f, options ? options->argnums : TN_NO_AXES, false);
}

tn_function *tn_func_value_and_grad(tn_function *f, const tn_grad_options *options) {
    return make_grad("value_and_grad", f, options ? options->argnums : TN_NO_AXES, true);
}

static tn_status check_tangents(const char *op, tn_tensors primals, tn_tensors tangents) {
    TN_TRY(tn_check_tensors(op, primals));
    if (tangents.count != primals.count || (tangents.count && !tangents.values))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "there are %d inputs and %d tangents",
                       primals.count, tangents.count);
    for (int i = 0; i < tangents.count; i++) {
        if (!tangents.values[i])
            continue;
        TN_TRY(tn_check_companion(op, "tangent", primals.values[i], tangents.values[i]));
        TN_TRY(tn_check_dtype(op, primals.values[i]->dtype, TN_KIND_INEXACT));
    }
    return TN_OK;
}

static tn_list *jvp(const char *op, tn_function *f, tn_tensors primals, tn_tensors tangents) {
    tn_tensor **inputs = check_tangents(op, primals, tangents) ? NULL : working_copy(op, primals);
    tn_level *level = inputs ? tn_level_enter(TN_LEVEL_JVP) : NULL;
    if (!level)
        return NULL;
    for (int i = 0; i < primals.count; i++)
        if (tangents.values[i] && !(inputs[i] = tn_enclose(level, inputs[i]))->error)
            inputs[i]->tangent = tn_retain(tangents.values[i]);
    tn_list *results = invoke_and_exit(op, level, f, (tn_tensors){inputs, primals.count});
    int count = results ? results->output_count : 0;
    tn_list *all = results ? tn_list_new(2 * count, results->count - count) : NULL;
    for (int i = 0; all && i < results->count; i++) {
        tn_tensor *result = results->values[i];
        tn_list_set(all, i < count ? i : count + i, tn_below(level, result));
        if (i < count && tn_list_set(all, count + i,
                                     tn_finish_derivative(
                                         result->level == level ? result->tangent : NULL, result)))
            return NULL;
    }
    return all;
}

tn_list *tn_func_jvp(tn_function *f, tn_tensors primals, tn_tensors tangents) {
    tn_scope_begin();
    return tn_scope_end_with_object(jvp("jvp", f, primals, tangents));
}

static tn_list *hvp(tn_function *f, tn_tensors primals, tn_tensors tangents) {
    int64_t *argnums = check_tangents("hvp", primals, tangents)
                           ? NULL
                           : tn_scope_alloc((size_t)primals.count, sizeof(int64_t));
    int count = 0;
    for (int i = 0; argnums && i < primals.count; i++)
        if (tangents.values[i])
            argnums[count++] = i;
    if (!argnums ||
        (count == 0 && tn_fail(TN_ERROR_TOO_FEW_TENSORS, "hvp", "no input has a tangent")))
        return NULL;
    tn_list *both =
        jvp("hvp", make_grad("hvp", f, (tn_ints){argnums, count}, false), primals, tangents);
    return both ? tn_list_with_aux((tn_tensors){both->values + count, count}, tn_list_aux(both))
                : NULL;
}

tn_list *tn_func_hvp(tn_function *f, tn_tensors primals, tn_tensors tangents) {
    tn_scope_begin();
    return tn_scope_end_with_object(hvp(f, primals, tangents));
}

tn_list *tn_map_batch(tn_function *f, tn_tensors inputs, const bool *batched, int64_t size,
                      tn_randomness randomness, bool **mapped) {
    tn_tensor **entries = working_copy("vmap", inputs);
    tn_level *level = entries ? tn_level_enter(TN_LEVEL_VMAP) : NULL;
    if (!level)
        return NULL;
    level->size = size;
    level->randomness = randomness;
    for (int i = 0; i < inputs.count; i++)
        entries[i] = batched[i] ? tn_enclose(level, entries[i]) : entries[i];
    tn_list *results = invoke_and_exit("vmap", level, f, (tn_tensors){entries, inputs.count});
    if (!results || !(*mapped = tn_scope_alloc((size_t)results->count, sizeof(bool))))
        return NULL;
    for (int i = 0; i < results->count; i++) {
        (*mapped)[i] = results->values[i]->level == level;
        tn_list_set(results, i, tn_below(level, results->values[i]));
    }
    return results;
}
