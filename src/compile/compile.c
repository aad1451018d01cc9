/* A compiled function: its cache of plans, and the choice for each call between replaying one,
 * recording a new one, and running the function as it is. */
#include "compile/compile.h"

#include "core/memory.h"
#include "graph/write.h"

#include <pthread.h>
#include <string.h>
#include <tenon/compile.h>

enum {
    MOST_PLANS = 16,
    /* A first call may make state that later ones only update, so one failure is not final. */
    MOST_ATTEMPTS = 3
};

typedef struct compiled {
    tn_object object;
    tn_function *f;
    struct compiled *next, **link;       /* among all of them */
    tn_compiled_plan *plans[MOST_PLANS]; /* references, the latest to be used first */
    tn_compile_info info;
} compiled;

/* Guards the list, and each one's plans and counts. No plan is released while it is held. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static compiled *all_compiled;

static void acquire(void) {
    pthread_mutex_lock(&lock);
}

static void release(void) {
    pthread_mutex_unlock(&lock);
}

static void empty_plans(void) {
    for (;;) {
        acquire();
        compiled *c = all_compiled;
        while (c && c->info.plans == 0)
            c = c->next;
        tn_compiled_plan *plan = c ? c->plans[--c->info.plans] : NULL;
        release();
        if (!plan)
            return;
        tn_release(plan);
    }
}

__attribute__((constructor)) static void register_plans(void) {
    static tn_cache cache = {.empty = empty_plans};
    tn_register_cache(&cache);
    pthread_atfork(acquire, release, release);
}

static void finalize_compiled(void *object) {
    compiled *c = object;
    acquire();
    if ((*c->link = c->next))
        c->next->link = c->link;
    release();
    for (int i = 0; i < c->info.plans; i++)
        tn_release(c->plans[i]);
    tn_release(c->f);
}

/* Puts a plan first, in place of `old` or itself if that is there, and counts a call. */
static void promote(compiled *c, tn_compiled_plan *plan, const tn_compiled_plan *old,
                    uint64_t *counter) {
    acquire();
    int place = 0;
    while (place < c->info.plans && c->plans[place] != old && place < MOST_PLANS - 1)
        place++;
    tn_compiled_plan *dropped = place < c->info.plans ? c->plans[place] : NULL;
    c->info.plans += !dropped;
    for (; place > 0; place--)
        c->plans[place] = c->plans[place - 1];
    c->plans[0] = tn_retain(plan);
    ++*counter;
    release();
    tn_release(dropped);
}

/* The plan's inputs if it fits the call, else NULL. */
static tn_list *fit(const tn_compiled_plan *plan, tn_tensors arguments, tn_signature *signature) {
    if (plan->argument_count != arguments.count || !tn_watches_hold(&plan->schedule.trace))
        return NULL;
    tn_list *inputs = tn_plan_inputs(plan, arguments);
    signature->count = 0;
    if (!inputs || tn_append_signature(signature, plan, tn_list_all(inputs)) ||
        signature->count != plan->signature.count)
        return NULL;
    return memcmp(signature->values, plan->signature.values, signature->count * sizeof(int64_t)) ==
                   0
               ? inputs
               : NULL;
}

/* A plan of the scope's that fits the call, or NULL. */
static tn_compiled_plan *find_plan(compiled *c, tn_tensors arguments, tn_list **inputs) {
    tn_compiled_plan *plans[MOST_PLANS], *found = NULL;
    acquire();
    int count = c->info.plans;
    for (int i = 0; i < count; i++)
        plans[i] = tn_retain(c->plans[i]);
    release();
    tn_signature signature = {0};
    for (int i = 0; i < count; i++)
        if (!found && (*inputs = fit(plans[i], arguments, &signature)))
            found = tn_give(plans[i]);
        else
            tn_release(plans[i]);
    tn_free(signature.values);
    return found;
}

/* Why no recording could stand for a call on these current arguments; NULL if one can. */
static const char *why_not_recordable(tn_tensors arguments) {
    const tn_thread *thread = &tn_this_thread;
    if (thread->level || thread->checkpoint || thread->modes.detect_nan)
        return "it was called inside a transform, a checkpoint or the debug mode";
    for (int i = 0; i < arguments.count; i++) {
        tn_tensor *t = arguments.values[i];
        if (!t->storage)
            return "an argument is a meta tensor";
        if (t->node ? !t->anchor == tn_is_leaf_node(t->node) || t->node->hooks || t->tangent
                    : !tn_is_plain(t) || !tn_is_plain(tn_base_of(t)))
            return "an argument has a tangent or a hook, or is a view made under no_grad";
    }
    return NULL;
}

static tn_list *run_as_it_is(compiled *c, tn_tensors arguments, const char *why) {
    acquire();
    c->info.eager_calls++;
    c->info.why_eager = why;
    release();
    return tn_invoke_all(c->f, arguments);
}

/* What is kept of a recording that cannot be repeated: when to expect the same again. */
static void fill_marker(tn_compiled_plan *marker, tn_compiled_plan *plan, int attempts) {
    tn_trace *from = &plan->schedule.trace, *to = &marker->schedule.trace;
    marker->argument_count = plan->argument_count;
    marker->why_eager = plan->why_eager ? plan->why_eager : from->unrepeatable;
    marker->attempts = attempts;
    if (plan->why_eager && tn_watches_hold(from)) {
        marker->attempts = MOST_ATTEMPTS;
        to->watches = from->watches;
        to->watch_count = from->watch_count;
        from->watches = NULL;
        from->watch_count = 0;
    }
}

/* Records a call, and keeps its plan or a marker in place of `old`. */
static tn_list *record(compiled *c, tn_tensors arguments, const tn_compiled_plan *old) {
    tn_compiled_plan *plan = tn_plan_new(), *marker = tn_plan_new();
    /* The marker is signed first, since the function may change its arguments. */
    if (!plan || !marker || tn_append_signature(&marker->signature, marker, arguments))
        return NULL;
    tn_list *results = tn_record_call(plan, c->f, arguments);
    if (!results)
        return NULL;
    bool repeatable = !plan->why_eager && !plan->schedule.trace.unrepeatable;
    if (!repeatable)
        fill_marker(marker, plan, old ? old->attempts + 1 : 1);
    promote(c, repeatable ? plan : marker, old, &c->info.recordings);
    return results;
}

static tn_list *call_compiled(tn_tensors given, void *context) {
    compiled *c = context;
    if (tn_this_thread.trace)
        return tn_invoke_all(c->f, given);
    tn_level *level = NULL;
    tn_tensors arguments = {tn_current_all("compile", given, &level), given.count};
    if (!arguments.values)
        return NULL;
    const char *why = why_not_recordable(arguments);
    /* The function's own checks must see a pending error: an optimizer then refuses to step. */
    if (why || tn_pending_error())
        return run_as_it_is(c, arguments, why ? why : "an error was pending");
    tn_list *inputs = NULL;
    tn_compiled_plan *old = find_plan(c, arguments, &inputs);
    if (old && old->attempts >= MOST_ATTEMPTS)
        return run_as_it_is(c, arguments, old->why_eager);
    if (old && !old->why_eager) {
        bool aliased;
        if (tn_find_hidden_alias(old, tn_list_all(inputs), &aliased))
            return NULL;
        if (aliased)
            return run_as_it_is(c, arguments, "it writes memory that two of its tensors wrap");
        promote(c, old, old, &c->info.replays);
        tn_move_versions(old, tn_list_all(inputs));
        return tn_replay(old, tn_list_all(inputs));
    }
    return record(c, arguments, old);
}

tn_function *tn_compile(tn_function *f) {
    compiled *c = tn_check_handle("compile", "the function", f)
                      ? NULL
                      : tn_object_new(sizeof *c, finalize_compiled);
    if (!c)
        return NULL;
    c->f = tn_retain(f);
    acquire();
    c->link = &all_compiled;
    if ((c->next = all_compiled))
        c->next->link = &c->next;
    all_compiled = c;
    release();
    return tn_function_new(call_compiled, c, tn_release);
}

static compiled *compiled_of(const char *op, tn_function *f) {
    if (tn_check_handle(op, "the function", f))
        return NULL;
    if (f->body == call_compiled)
        return f->context;
    tn_fail(TN_ERROR_BAD_ARGUMENT, op, "the function is not one that tn_compile made");
    return NULL;
}

tn_status tn_compile_stats(tn_function *f, tn_compile_info *info) {
    compiled *c = compiled_of("compile_stats", f);
    if (!c || tn_check_pointer("compile_stats", "info", info))
        return tn_raised();
    acquire();
    *info = c->info;
    if (c->info.plans) {
        info->launches_recorded = c->plans[0]->launches_recorded;
        info->launches = tn_launch_count(&c->plans[0]->schedule);
        info->work_bytes = (size_t)tn_work_bytes(&c->plans[0]->schedule);
    }
    release();
    return TN_OK;
}

tn_compiled_plan *tn_latest_plan(const char *op, tn_function *f) {
    compiled *c = compiled_of(op, f);
    if (!c)
        return NULL;
    acquire();
    tn_compiled_plan *plan = c->info.plans ? tn_retain(c->plans[0]) : NULL;
    release();
    if (plan && !plan->why_eager)
        return tn_give(plan);
    tn_fail(TN_ERROR_BAD_ARGUMENT, op, "there is no plan: %s",
            plan ? plan->why_eager : "call the function first");
    tn_release(plan);
    return NULL;
}
