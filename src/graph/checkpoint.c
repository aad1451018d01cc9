#include "graph/checkpoint.h"

#include "core/arena.h"
#include "core/memory.h"
#include "core/storage.h"
#include "graph/function.h"

typedef struct {
    void **items; /* references */
    size_t count, capacity;
} handles;

/* A storage that is older than the call, and that the first run used. */
typedef struct {
    tn_storage *storage; /* a reference */
    long version;
    bool written; /* state that the function itself changes, such as running statistics */
} source;

typedef struct tn_checkpoint {
    tn_object object;
    uint64_t id;
    tn_function *f;
    tn_list *inputs;
    long version_sum; /* of the inputs */
    tn_level *level;
    tn_modes modes;
    handles draws, twins;
    source *sources;
    size_t source_count, source_capacity;
    tn_table source_places;
    /* Of the run in progress: */
    struct tn_checkpoint *outer;
    bool replaying;
    size_t node_count, draw_count;
} checkpoint;

static tn_status keep(handles *list, void *handle) {
    TN_TRY(tn_reserve(&list->items, &list->capacity, list->count + 1, sizeof(void *)));
    list->items[list->count++] = tn_retain(handle);
    return TN_OK;
}

static void clear(handles *list) {
    for (size_t i = 0; i < list->count; i++)
        tn_release(list->items[i]);
    tn_free(list->items);
    *list = (handles){0};
}

static void finalize_checkpoint(void *object) {
    checkpoint *c = object;
    clear(&c->draws);
    clear(&c->twins);
    for (size_t i = 0; i < c->source_count; i++)
        tn_storage_release(c->sources[i].storage);
    tn_free(c->sources);
    tn_table_free(&c->source_places);
    tn_release(c->f);
    tn_release(c->inputs);
    tn_release(c->level);
}

static long version_sum(const tn_list *list) {
    long sum = 0;
    for (int i = 0; i < list->count; i++)
        sum += list->values[i]->storage ? list->values[i]->storage->version : 0;
    return sum;
}

static tn_status note_source(checkpoint *c, tn_storage *storage, bool written) {
    int place = tn_table_find(&c->source_places, (uintptr_t)storage);
    if (place >= 0) {
        c->sources[place].written |= written;
        return TN_OK;
    }
    TN_TRY(tn_reserve(&c->sources, &c->source_capacity, c->source_count + 1, sizeof(source)));
    c->sources[c->source_count++] = (source){tn_storage_retain(storage), storage->version, written};
    return tn_table_set(&c->source_places, (uintptr_t)storage, (int)c->source_count - 1);
}

tn_status tn_checkpoint_note(const tn_launch *launch) {
    int inputs = launch->inputs.count;
    for (checkpoint *c = tn_this_thread.checkpoint; c && !c->replaying; c = c->outer)
        for (int i = 0; i < inputs + launch->outputs.count; i++) {
            const tn_tensor *t =
                i < inputs ? launch->inputs.values[i] : launch->outputs.values[i - inputs];
            if (t->storage->id < c->id)
                TN_TRY(note_source(c, t->storage, i >= inputs));
        }
    return TN_OK;
}

static bool would_repeat(const checkpoint *c) {
    for (size_t i = 0; i < c->source_count; i++)
        if (!c->sources[i].written && c->sources[i].storage->version != c->sources[i].version)
            return false;
    return c->inputs && version_sum(c->inputs) == c->version_sum;
}

static tn_list *run(checkpoint *c, tn_tensors inputs) {
    tn_thread *thread = &tn_this_thread;
    checkpoint before = *c, *running = thread->checkpoint;
    c->outer = c->replaying ? NULL : running;
    c->node_count = c->draw_count = 0;
    thread->checkpoint = c;
    tn_list *results = tn_invoke_all(c->f, inputs);
    thread->checkpoint = running;
    /* A backward inside the function replays it in the middle of its first run. */
    c->outer = before.outer;
    c->node_count = before.node_count;
    c->draw_count = before.draw_count;
    return results;
}

/* Runs the function under the modes and the transforms of its first run, which may have ended. */
static tn_status replay(checkpoint *c) {
    if (!would_repeat(c))
        return tn_fail(TN_ERROR_NO_DERIVATIVE, "checkpoint",
                       "an input was changed in place before backward, or another tensor that the "
                       "function reads; change a copy");
    tn_thread *thread = &tn_this_thread;
    tn_level *innermost = thread->level, *survivor = c->level;
    for (; survivor && !survivor->running; survivor = survivor->outer)
        survivor->running = true;
    tn_scope_begin();
    thread->level = c->level;
    thread->modes = c->modes;
    clear(&c->twins);
    c->replaying = true;
    run(c, tn_list_all(c->inputs));
    c->replaying = false;
    thread->level = innermost;
    for (tn_level *level = c->level; level != survivor; level = level->outer)
        level->running = false;
    return tn_scope_end_status();
}

tn_status tn_checkpoint_join(tn_node *node, const tn_level *level) {
    checkpoint *c = tn_this_thread.checkpoint;
    if (tn_depth(level) > tn_depth(c->level))
        return TN_OK; /* the function's own transform, which ends with it */
    node->ordinal = c->node_count++;
    if (c->replaying)
        return keep(&c->twins, node);
    node->checkpoint = tn_retain(c);
    return TN_OK;
}

static bool is_twin(const tn_node *twin, const tn_node *node) {
    int count = node->call.inputs.count + node->call.output_count;
    bool same = twin && twin->call.op == node->call.op && twin->saved == node->saved &&
                twin->call.inputs.count + twin->call.output_count == count;
    for (int i = 0; same && i < count; i++)
        same = tn_ints_equal(tn_shape(twin->values[i]), tn_shape(node->values[i]));
    return same;
}

/* Twins are in the graph of a recorded backward pass, so a pass over that may have freed one. */
static tn_node *unused_twin(const checkpoint *c, size_t ordinal) {
    tn_node *twin = ordinal < c->twins.count ? c->twins.items[ordinal] : NULL;
    return twin && !twin->freed ? twin : NULL;
}

tn_node *tn_checkpoint_twin(const tn_node *node) {
    checkpoint *c = node->checkpoint;
    if (!unused_twin(c, node->ordinal) && replay(c))
        return NULL;
    tn_node *twin = unused_twin(c, node->ordinal);
    if (!is_twin(twin, node)) {
        tn_fail(TN_ERROR_NO_DERIVATIVE, "checkpoint",
                "the function did not repeat its %s when it ran again", node->call.name);
        return NULL;
    }
    c->twins.items[node->ordinal] = NULL;
    /* A tensor from outside the function is the same in both runs, and must be unchanged. */
    for (int i = 0; i < node->call.inputs.count; i++)
        if (twin->values[i]->storage && twin->values[i]->storage->id < c->id)
            twin->versions[i] = node->versions[i];
    return tn_give(twin);
}

static checkpoint *outermost(void) {
    checkpoint *c = tn_this_thread.checkpoint;
    while (c && c->outer)
        c = c->outer;
    return c;
}

bool tn_is_replaying(void) {
    return outermost() && outermost()->replaying;
}

/* A function whose later calls make the draws of its first. */
typedef struct repeater {
    tn_object object;
    tn_function *f;
    handles draws;
    /* Of the call in progress: */
    struct repeater *outer;
    size_t draw_count;
} repeater;

static _Thread_local repeater *running_repeater;

static void finalize_repeater(void *object) {
    repeater *r = object;
    clear(&r->draws);
    tn_release(r->f);
}

static tn_list *call_repeater(tn_tensors inputs, void *context) {
    repeater *r = context;
    r->outer = running_repeater;
    r->draw_count = 0;
    running_repeater = r;
    tn_list *results = tn_invoke_all(r->f, inputs);
    running_repeater = r->outer;
    return results;
}

tn_function *tn_with_same_draws(tn_function *f) {
    repeater *r = tn_object_new(sizeof *r, finalize_repeater);
    if (!r)
        return NULL;
    r->f = tn_retain(f);
    return tn_function_new(call_repeater, r, tn_release);
}

static tn_tensor *draw_under(repeater *r, tn_tensor *(*reserve)(void *context), void *context) {
    if (!r)
        return reserve(context);
    if (r->draw_count == r->draws.count && keep(&r->draws, draw_under(r->outer, reserve, context)))
        return tn_failure();
    return r->draws.items[r->draw_count++];
}

tn_tensor *tn_repeatable_draw(tn_tensor *(*reserve)(void *context), void *context) {
    checkpoint *root = outermost();
    bool repeats = root && root->replaying && root->draw_count < root->draws.count;
    tn_tensor *state = repeats ? root->draws.items[root->draw_count++]
                               : draw_under(running_repeater, reserve, context);
    for (checkpoint *c = tn_this_thread.checkpoint; c && !c->replaying; c = c->outer)
        if (keep(&c->draws, state))
            return tn_failure();
    return state;
}

static tn_list *call_checkpointed(tn_tensors inputs, void *f) {
    checkpoint *c = tn_give(tn_object_new(sizeof *c, finalize_checkpoint));
    if (!c || !(c->inputs = tn_retain(tn_list_new(inputs.count, 0))))
        return NULL;
    c->id = tn_new_id();
    c->f = tn_retain(f);
    c->level = tn_retain(tn_this_thread.level);
    c->modes = tn_this_thread.modes;
    for (int i = 0; i < inputs.count; i++) {
        tn_tensor *input = tn_current("checkpoint", inputs.values[i]);
        if (!input || !(c->inputs->values[i] = tn_snapshot(input, true)))
            return NULL;
    }
    c->version_sum = version_sum(c->inputs);
    tn_list *results = run(c, inputs);
    /* It cannot run again if it wrote an input, whose new history may hold `c`: a cycle. */
    if (version_sum(c->inputs) != c->version_sum) {
        tn_release(c->inputs);
        c->inputs = NULL;
    }
    return results;
}

tn_function *tn_func_checkpoint(tn_function *f) {
    return tn_check_handle("checkpoint", "the function", f)
               ? NULL
               : tn_function_new(call_checkpointed, tn_retain(f), tn_release);
}
