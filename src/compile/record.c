/* Recording one call, and making a plan of it.
 *
 * The function gets new aliases of its arguments, so any older tensor that it uses is one that it
 * captured. Afterwards its results and its leaves' gradients are described and let go. A storage
 * from the recording that something still holds then has escaped: the plan gives it its data and
 * runs this once, as it stands for this call alone. */
#include "compile/plan.h"

#include "backend/gpu/gpu.h"
#include "compile/execute.h"
#include "core/memory.h"
#include "core/storage.h"
#include "graph/write.h"

#include <string.h>

typedef struct {
    tn_compiled_plan *plan;
    tn_trace *trace;
    tn_tensors arguments;
    tn_list *aliases;     /* of the arguments */
    tn_list *results;     /* a reference to the function's own, until they are described */
    tn_list *inputs;      /* the arguments, and then the gradients that were read */
    tn_list *saved;       /* by the results' history */
    unsigned long epochs; /* of the arguments, before the call */
    tn_table places;      /* the first place of each argument, of its alias and of its leaf */
} recorder;

static tn_status make_aliases(recorder *r) {
    if (!(r->aliases = tn_list_new(r->arguments.count, 0)))
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < r->arguments.count; i++) {
        tn_tensor *argument = r->arguments.values[i];
        int first = tn_table_find(&r->places, (uintptr_t)argument);
        tn_tensor *alias = r->aliases->values[i] =
            first < 0 ? tn_snapshot(argument, false) : tn_retain(r->aliases->values[first]);
        if (!alias)
            return TN_ERROR_OUT_OF_MEMORY;
        if (first >= 0)
            continue;
        alias->anchor = tn_retain(argument->anchor);
        if (!argument->anchor || !argument->node) {
            alias->base = tn_retain(tn_base_of(argument));
            alias->epoch = alias->base->epoch;
        }
        TN_TRY(tn_table_set(&r->places, (uintptr_t)argument, i));
        TN_TRY(tn_table_set(&r->places, (uintptr_t)alias, i));
    }
    return TN_OK;
}

/* Passes on to each argument what the function did to the derivatives of its alias. */
static void update_arguments(recorder *r) {
    for (int i = 0; i < r->arguments.count; i++) {
        tn_tensor *argument = r->arguments.values[i];
        const tn_tensor *alias = r->aliases->values[i];
        bool set_apart = !alias->base && (alias->node != argument->node || alias->tangent);
        if (!set_apart && alias->anchor == argument->anchor)
            continue;
        r->plan->why_eager = "it sets an argument's requires_grad, gradient or tangent; do that "
                             "outside, or on a detached one";
        if (!argument->anchor)
            argument->anchor = tn_retain(alias->anchor);
        if (!set_apart)
            continue;
        tn_release(argument->node);
        argument->node = tn_retain(alias->node);
        argument->output = alias->output;
        tn_assign(&argument->tangent, alias->tangent);
        tn_stand_alone(argument);
    }
}

/* It moves when a write gives one of the arguments a new history. */
static unsigned long sum_of_epochs(tn_tensors arguments) {
    unsigned long sum = 0;
    for (int i = 0; i < arguments.count; i++)
        sum += tn_base_of(arguments.values[i])->epoch;
    return sum;
}

static int alias_number(const recorder *r, const tn_tensor *t) {
    int place = tn_table_find(&r->places, (uintptr_t)t);
    return place >= 0 && r->aliases->values[place] == t ? place : -1;
}

/* Why a replay could not give back a current tensor as the function did; NULL if it can. */
static const char *obstacle(const recorder *r, tn_tensor *t) {
    if (t->id < r->trace->first_id || alias_number(r, t) >= 0)
        return NULL;
    if (t->tangent)
        return "a result has a tangent; use the transform jvp inside";
    if (t->anchor)
        return "a result collects a gradient; return that instead";
    if ((t->base && (t->base->id < r->trace->first_id || alias_number(r, t->base) >= 0)) ||
        (t->node && t->node->id < r->trace->first_id))
        return "a result is a view of an argument or of a captured tensor";
    return NULL;
}

/* A backward pass depends on the whole of an argument's history, which no signature holds. */
static const char *obstacle_in_arguments(const recorder *r) {
    if (sum_of_epochs(r->arguments) != r->epochs)
        return "it gives an argument a new history";
    for (int i = 0; i < r->arguments.count; i++) {
        const tn_node *node = r->arguments.values[i]->node;
        if (node && !tn_is_leaf_node(node) && (r->trace->has_walked || node->hooks))
            return "it differentiates, or adds a hook, and an argument has a history";
    }
    return NULL;
}

static tn_status find_obstacles(recorder *r) {
    tn_trace *trace = r->trace;
    const char *why = r->plan->why_eager;
    for (int i = 0; !why && i < r->results->count; i++) {
        tn_tensor *t = tn_current("compile", r->results->values[i]);
        TN_TRY(t ? tn_list_set(r->results, i, t) : tn_raised());
        why = obstacle(r, t);
    }
    for (int i = 0; !why && i < trace->leaf_count; i++) {
        tn_tensor *grad = ((tn_leaf *)trace->leaves[i].leaf)->grad;
        why = grad && !tn_is_plain(grad) ? "a gradient has a derivative to follow" : NULL;
    }
    r->plan->why_eager = why ? why : obstacle_in_arguments(r);
    return TN_OK;
}

static tn_status study_history(recorder *r) {
    tn_compiled_plan *plan = r->plan;
    tn_recorded_call call = {r->trace->first_id, tn_list_all(r->aliases), tn_list_all(r->results)};
    TN_TRY(tn_study_history(&plan->history, &call, &r->saved, &plan->why_eager));
    if (plan->why_eager)
        tn_history_free(&plan->history);
    return TN_OK;
}

static tn_status describe(recorder *r, tn_tensor *t, tn_given *given) {
    if (!t)
        return TN_OK;
    if ((given->input = alias_number(r, t)) >= 0) {
        given->kind = TN_GIVES_INPUT;
    } else if (t->id < r->trace->first_id || !t->storage) {
        given->kind = TN_GIVES_TENSOR;
        given->tensor = tn_retain(t);
    } else {
        given->kind = TN_GIVES_VIEW;
        return tn_trace_operand(r->trace, "compile", t, &given->view);
    }
    return TN_OK;
}

static tn_status find_twins(recorder *r) {
    tn_table firsts = {0};
    tn_status status = TN_OK;
    for (int i = 0; !status && i < r->results->count; i++) {
        uintptr_t key = (uintptr_t)r->results->values[i];
        if (!(r->plan->results[i].twin = tn_table_find(&firsts, key) + 1))
            status = tn_table_set(&firsts, key, i);
    }
    tn_table_free(&firsts);
    return status;
}

/* Views of one base stay so, since a later write to one may give the others a history. */
static tn_status describe_bases(recorder *r) {
    tn_table families = {0};
    tn_status status = TN_OK;
    for (int i = 0; !status && i < r->results->count; i++) {
        tn_tensor *t = r->results->values[i], *base = tn_base_of(t);
        tn_given *given = &r->plan->results[i];
        bool follows_base = r->plan->history.origins[i].base.exists;
        if (given->kind != TN_GIVES_VIEW || given->twin || (base->node && !follows_base))
            continue;
        int first = tn_table_find(&families, (uintptr_t)base);
        if (first < 0)
            status = tn_table_set(&families, (uintptr_t)base, first = i);
        if (status || (first == i && !follows_base))
            continue;
        tn_given *eldest = &r->plan->results[first];
        given->family = eldest->family = first + 1;
        given->is_base = t == base;
        eldest->is_base = r->results->values[first] == base;
        status = tn_trace_operand(r->trace, "compile", base, &eldest->base);
    }
    tn_table_free(&families);
    return status;
}

static tn_status describe_results(recorder *r) {
    tn_compiled_plan *plan = r->plan;
    if (!(plan->results =
              tn_calloc((size_t)r->results->count + (size_t)r->saved->count, sizeof(tn_given))))
        return TN_ERROR_OUT_OF_MEMORY;
    plan->output_count = r->results->output_count;
    for (int i = 0; i < r->results->count; plan->result_count = ++i) {
        TN_TRY(describe(r, r->results->values[i], &plan->results[i]));
        plan->results[i].spent = plan->history.origins[i].spent;
    }
    for (int i = 0; i < r->saved->count; plan->saved_count = ++i)
        TN_TRY(describe(r, r->saved->values[i], &plan->results[plan->result_count + i]));
    TN_TRY(find_twins(r));
    return describe_bases(r);
}

/* Notes the place of each leaf that the function reached through an argument alone. */
static tn_status place_leaves(recorder *r) {
    for (int i = r->arguments.count - 1; i >= 0; i--) {
        const tn_tensor *argument = r->arguments.values[i];
        int buffer = tn_table_find(&r->trace->seen, (uintptr_t)argument->storage);
        if (argument->anchor && argument->anchor->leaf &&
            (buffer < 0 || !r->trace->buffers[buffer].named))
            TN_TRY(tn_table_set(&r->places, (uintptr_t)argument->anchor->leaf, i));
    }
    return TN_OK;
}

static tn_status describe_effects(recorder *r) {
    tn_compiled_plan *plan = r->plan;
    if (!(plan->effects = tn_calloc((size_t)r->trace->leaf_count, sizeof(tn_effect))))
        return TN_ERROR_OUT_OF_MEMORY;
    TN_TRY(place_leaves(r));
    while (plan->effect_count < r->trace->leaf_count) {
        const tn_leaf_use *use = &r->trace->leaves[plan->effect_count];
        tn_leaf *leaf = (tn_leaf *)use->leaf;
        tn_effect *effect = &plan->effects[plan->effect_count++];
        int argument = tn_table_find(&r->places, (uintptr_t)leaf);
        *effect = (tn_effect){argument < 0 ? leaf : NULL,
                              argument,
                              use->reads,
                              !use->reads || leaf->grad != use->stand_in,
                              {0}};
        TN_TRY(effect->replaces ? describe(r, leaf->grad, &effect->after) : TN_OK);
    }
    return TN_OK;
}

/* Takes the recording's gradients off the leaves: all of them, or only the stand-ins. */
static void restore_leaves(tn_trace *trace, bool all) {
    for (int i = 0; i < trace->leaf_count; i++) {
        tn_leaf_use *use = &trace->leaves[i];
        tn_leaf *leaf = (tn_leaf *)use->leaf;
        if (all || (use->reads && leaf->grad == use->stand_in))
            tn_leaf_set_grad(leaf, use->before);
        tn_assign(&use->before, NULL);
        tn_assign(&use->stand_in, NULL);
    }
}

/* Gives a buffer that the host filled, and that is written or given away, a copy to start from. */
static tn_status start_from_copy(tn_trace *trace, int index, tn_buffer_kind kind) {
    int original = tn_trace_add_buffer(trace, TN_BUFFER_CONSTANT, trace->buffers[index].space,
                                       trace->buffers[index].bytes);
    if (original < 0)
        return TN_ERROR_OUT_OF_MEMORY;
    tn_buffer *buffer = &trace->buffers[index];
    trace->buffers[original].storage = buffer->storage;
    buffer->storage = NULL;
    buffer->kind = kind;
    tn_operand to, from;
    TN_TRY(tn_bytes_of(trace, &to, index, buffer->bytes));
    from = to;
    from.buffer = original;
    tn_command copy;
    TN_TRY(tn_copy_command(trace, &copy, tn_device_for(buffer->space), &from, &to));
    return buffer->bytes ? tn_trace_append(trace, &copy) : TN_OK;
}

/* Its data starts as zeros, in case the run fails. */
static tn_status keep_escaped(tn_buffer *buffer) {
    tn_storage *storage = buffer->storage;
    buffer->kind = TN_BUFFER_CAPTURED;
    if (storage->data)
        return TN_OK;
    if (storage->device != TN_CPU) {
        TN_TRY(tn_gpu_allocate(storage, storage->device));
        return tn_clear_storage(storage);
    }
    if (!(storage->data = storage->context = tn_block_alloc(storage->bytes)))
        return TN_ERROR_OUT_OF_MEMORY;
    storage->release = tn_block_free;
    memset(storage->data, 0, storage->bytes);
    return TN_OK;
}

/* Settles the kind of a buffer whose storage was made while recording. */
static tn_status settle_own(tn_trace *trace, int index, bool is_output) {
    tn_buffer *buffer = &trace->buffers[index];
    buffer->storage->in_trace = false;
    if (buffer->storage->references > 1) {
        trace->unrepeatable =
            "it keeps a tensor that it makes; return that, or write it into an older one";
        return keep_escaped(buffer);
    }
    tn_buffer_kind kind = is_output ? TN_BUFFER_OUTPUT : TN_BUFFER_TEMPORARY;
    if (buffer->kind == TN_BUFFER_CONSTANT)
        return is_output || buffer->written ? start_from_copy(trace, index, kind) : TN_OK;
    tn_storage_release(buffer->storage);
    buffer->storage = NULL;
    buffer->kind = kind;
    return TN_OK;
}

/* Moves the commands from `first` on to the front. */
static tn_status rotate_commands(tn_trace *trace, int first) {
    size_t moved = (size_t)(trace->command_count - first);
    tn_command *spare = tn_scope_alloc(moved, sizeof *spare);
    if (!spare || !moved)
        return spare ? TN_OK : TN_ERROR_OUT_OF_MEMORY;
    memcpy(spare, trace->commands + first, moved * sizeof *spare);
    memmove(trace->commands + moved, trace->commands, (size_t)first * sizeof *spare);
    memcpy(trace->commands, spare, moved * sizeof *spare);
    return TN_OK;
}

static tn_status settle_buffers(recorder *r) {
    const tn_compiled_plan *plan = r->plan;
    tn_trace *trace = r->trace;
    int count = trace->buffer_count, recorded = trace->command_count;
    bool *is_output = tn_scope_alloc((size_t)count, sizeof(bool));
    if (!is_output)
        return TN_ERROR_OUT_OF_MEMORY;
    int results = plan->result_count + plan->saved_count;
    for (int i = 0; i < results + plan->effect_count; i++) {
        const tn_given *given = i < results ? &plan->results[i] : &plan->effects[i - results].after;
        if (given->kind == TN_GIVES_VIEW)
            is_output[given->view.buffer] = true;
    }
    for (int i = 0; i < r->inputs->count; i++) {
        const tn_tensor *input = r->inputs->values[i];
        int index =
            input && input->storage ? tn_table_find(&trace->seen, (uintptr_t)input->storage) : -1;
        tn_buffer *buffer = index < 0 ? NULL : &trace->buffers[index];
        if (!buffer || buffer->kind != TN_BUFFER_CAPTURED || buffer->named)
            continue;
        tn_storage_release(buffer->storage);
        *buffer = (tn_buffer){.bytes = buffer->bytes,
                              .kind = TN_BUFFER_INPUT,
                              .space = buffer->space,
                              .written = buffer->written,
                              .input = i,
                              .place = input->offset * tn_itemsize(input->dtype)};
    }
    for (int i = 0; i < count; i++) {
        if (trace->buffers[i].kind == TN_BUFFER_CAPTURED)
            TN_TRY(tn_table_set(&r->plan->captured, (uintptr_t)trace->buffers[i].storage, i));
        else if (trace->buffers[i].kind != TN_BUFFER_INPUT)
            TN_TRY(settle_own(trace, i, is_output[i]));
    }
    tn_table_free(&trace->seen);
    return rotate_commands(trace, recorded);
}

/* After a failed call only the tensors that escaped are computed, and nothing older is changed. */
static void drop_lasting_writes(tn_trace *trace) {
    for (int i = 0; i < trace->command_count; i++)
        if (tn_writes_lasting(trace, &trace->commands[i]))
            tn_remove(&trace->commands[i]);
    tn_compact(trace);
}

static tn_status describe_call(recorder *r) {
    /* A function that handled that error has gone a way that it would not go eagerly. */
    if (r->trace->refused_read)
        return tn_trace_refuse_read(r->trace, r->trace->refused_read);
    TN_TRY(find_obstacles(r));
    TN_TRY(r->plan->why_eager ? TN_OK : study_history(r));
    if (r->plan->why_eager)
        return TN_OK;
    TN_TRY(describe_results(r));
    return describe_effects(r);
}

/* Runs the first call. Gives the results that were described, which may be none. */
static tn_list *finish(recorder *r) {
    tn_compiled_plan *plan = r->plan;
    bool aliased;
    if (!(r->inputs = tn_plan_inputs(plan, r->arguments)) || settle_buffers(r) ||
        tn_append_signature(&plan->signature, plan, tn_list_all(r->inputs)) ||
        tn_find_hidden_alias(plan, tn_list_all(r->inputs), &aliased))
        return NULL;
    if (aliased)
        r->trace->unrepeatable = "it writes memory that two of its tensors wrap";
    if (!tn_watches_hold(r->trace))
        r->trace->unrepeatable = "it changes a mode, or what a captured tensor's derivatives are";
    return tn_make_schedule(&plan->schedule, aliased) ? NULL
                                                      : tn_replay(plan, tn_list_all(r->inputs));
}

tn_list *tn_record_call(tn_compiled_plan *plan, tn_function *f, tn_tensors arguments) {
    recorder r = {.plan = plan, .trace = &plan->schedule.trace, .arguments = arguments};
    plan->argument_count = arguments.count;
    r.epochs = sum_of_epochs(arguments);
    r.trace->first_id = tn_new_id();
    tn_scope_begin();
    if (make_aliases(&r) == TN_OK) {
        tn_this_thread.trace = r.trace;
        r.results = tn_retain(tn_invoke_all(f, tn_list_all(r.aliases)));
        tn_this_thread.trace = NULL;
        update_arguments(&r);
    }
    bool failed = !r.results || describe_call(&r);
    tn_table_free(&r.places);
    failed |= tn_scope_end_status() != TN_OK;
    plan->launches_recorded = r.trace->command_count;
    bool own_results = !failed && plan->why_eager;
    restore_leaves(r.trace, !own_results);
    if (own_results)
        tn_give(r.results);
    else
        tn_release(r.results);
    if (failed) {
        drop_lasting_writes(r.trace);
        tn_history_free(&plan->history);
        for (int i = 0; i < plan->effect_count; i++)
            plan->effects[i].replaces = false;
    }
    tn_list *results = finish(&r);
    return failed || !results ? NULL : own_results ? r.results : results;
}
