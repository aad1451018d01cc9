#include "autograd/hook.h"

#include "autograd/walk.h"
#include "graph/trace.h"

struct tn_hook {
    tn_object object;
    tn_hook *next;
    tn_hook_fn *call; /* NULL once removed */
    void *context;
    void (*release)(void *context);
    int output;
    bool on_leaf, is_last;
};

static atomic_ulong leaf_hook_changes;

void tn_watch_leaf_hooks(void) {
    tn_watch_bytes(NULL, &leaf_hook_changes, sizeof leaf_hook_changes);
}

/* The node's hold on its hooks. When it goes they are removed, whoever still has their handles. */
typedef struct {
    tn_object object;
    tn_hook *first;
} hook_list;

void tn_remove_hook(tn_hook *hook) {
    if (!hook || !hook->call)
        return;
    hook->call = NULL;
    leaf_hook_changes += hook->on_leaf;
    if (hook->release)
        hook->release(hook->context);
}

static void finalize_hook(void *object) {
    tn_remove_hook(object);
    tn_release(((tn_hook *)object)->next);
}

static void finalize_list(void *object) {
    hook_list *list = object;
    for (tn_hook *hook = list->first; hook; hook = hook->next)
        tn_remove_hook(hook);
    tn_release(list->first);
}

static tn_hook *first_hook(const tn_node *node) {
    return node && node->hooks ? ((hook_list *)node->hooks)->first : NULL;
}

void tn_keep_hook_last(tn_hook *hook) {
    hook->is_last = true;
}

/* Adds a hook after the ordinary ones, and drops the removed ones on the way. */
static void append(hook_list *list, tn_hook *hook) {
    tn_hook **link = &list->first;
    while (*link && !((*link)->is_last && (*link)->output == hook->output)) {
        tn_hook *old = *link;
        if (old->call) {
            link = &old->next;
        } else {
            *link = tn_retain(old->next);
            tn_release(old);
        }
    }
    hook->next = *link;
    *link = tn_retain(hook);
}

static tn_status attach(tn_hook *hook, tn_tensor *t) {
    if (!hook->call)
        return tn_check_pointer("register_hook", "hook", NULL);
    if (!(t = tn_current("register_hook", t)))
        return tn_raised();
    if (!t->node)
        return tn_fail(TN_ERROR_NO_DERIVATIVE, "register_hook",
                       "the tensor does not require a gradient");
    if (!t->node->hooks && !(t->node->hooks = tn_object_new(sizeof(hook_list), finalize_list)))
        return TN_ERROR_OUT_OF_MEMORY;
    hook->output = t->output;
    hook->on_leaf = t->anchor && tn_is_leaf_node(t->node);
    if (hook->on_leaf) {
        tn_watch_leaf_hooks();
        leaf_hook_changes++;
    }
    append(t->node->hooks, hook);
    return TN_OK;
}

tn_hook *tn_register_hook(tn_tensor *t, tn_hook_fn *call, void *context,
                          void (*release)(void *context)) {
    tn_hook *hook = tn_object_new(sizeof *hook, finalize_hook);
    if (hook) {
        hook->call = call;
        if (attach(hook, t) == TN_OK) {
            hook->context = context;
            hook->release = release;
            return tn_give(hook);
        }
    }
    tn_release(hook);
    if (release)
        release(context);
    return NULL;
}

tn_tensor *tn_run_hooks(const tn_node *node, int output, tn_tensor *grad) {
    /* The scope keeps each hook alive, since one may remove itself or add another. */
    for (tn_hook *hook = first_hook(node); hook; hook = hook->next) {
        if (!tn_give(tn_retain(hook)))
            return tn_failure();
        tn_tensor *other =
            hook->call && hook->output == output ? hook->call(grad, hook->context) : NULL;
        if (other && tn_check_companion("hook", "gradient", grad, other))
            return tn_failure();
        grad = other ? other : grad;
    }
    return grad;
}

int tn_visit_own_hooks(const tn_tensor *t,
                       int (*visit)(tn_hook_fn *hook, void *context, void *state), void *state) {
    const tn_node *node = t->node;
    if (!first_hook(node) || !tn_is_sole_owner(t) ||
        node->object.references != (tn_is_leaf_node(node) && t->anchor ? 2 : 1))
        return 0;
    int result = 0;
    for (tn_hook *hook = first_hook(node); hook && !result; hook = hook->next)
        if (hook->call)
            result = visit(hook->call, hook->context, state);
    return result;
}
