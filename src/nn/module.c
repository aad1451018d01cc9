/* The tree of modules: building it, finding things in it, and calling it. */
#include "nn/module.h"

#include "core/memory.h"
#include "graph/trace.h"

#include <stdio.h>
#include <string.h>
#include <tenon/autograd.h>

static const char *const kind_names[] = {"parameter", "buffer", "child"};

static void finalize(void *object) {
    tn_module *module = object;
    for (size_t i = 0; i < module->count; i++) {
        tn_free(module->members[i].name);
        tn_release(module->members[i].handle);
    }
    tn_free(module->members);
    tn_release(module->listed);
    tn_release(module->context_owner);
}

typedef struct {
    tn_object object;
    void *context;
    void (*release)(void *context);
} context_owner;

static void release_context(void *object) {
    const context_owner *owner = object;
    owner->release(owner->context);
}

tn_module *tn_module_new(tn_forward_fn *forward, void *context, void (*release)(void *)) {
    context_owner *owner = release ? tn_object_new(sizeof *owner, release_context) : NULL;
    if (owner) {
        owner->context = context;
        owner->release = release;
    } else if (release) {
        release(context);
        return NULL;
    }
    tn_module *module = tn_object_new(sizeof *module, finalize);
    if (!module) {
        tn_release(owner);
        return NULL;
    }
    module->forward = forward;
    module->context = context;
    module->context_owner = owner;
    module->training = true;
    return tn_give(module);
}

void *tn_module_context(const tn_module *module) {
    return module ? module->context : NULL;
}

/* Tells a trace that it depends on the module's mode and members. */
static void watch(const tn_module *module) {
    if (!module)
        return;
    tn_watch_bytes(module, &module->training, sizeof module->training);
    tn_watch_bytes(module, &module->changes, sizeof module->changes);
}

tn_tensor *tn_forward(tn_module *module, tn_tensor *x) {
    TN_REQUIRE("forward", x);
    if (tn_check_pointer("forward", "module", module))
        return tn_failure();
    if (!module->forward)
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "forward",
                               "the module was made with no forward function; call its children");
    watch(module);
    tn_scope_begin();
    return tn_scope_end_with(module->forward(module, x));
}

tn_status tn_module_apply(tn_module *module,
                          tn_status (*function)(tn_module *module, void *context), void *context) {
    TN_TRY(tn_check_pointer("module_apply", "module", module));
    TN_TRY(function ? TN_OK : tn_check_pointer("module_apply", "function", NULL));
    watch(module);
    for (size_t i = 0; i < module->count; i++)
        if (module->members[i].kind == TN_MEMBER_CHILD)
            TN_TRY(tn_module_apply(module->members[i].handle, function, context));
    return function(module, context);
}

static tn_status set_training(tn_module *module, void *training) {
    module->training = *(const bool *)training;
    return TN_OK;
}

tn_status tn_train(tn_module *module) {
    TN_TRY(tn_check_pointer("train", "module", module));
    return tn_module_apply(module, set_training, &(bool){true});
}

tn_status tn_eval(tn_module *module) {
    TN_TRY(tn_check_pointer("eval", "module", module));
    return tn_module_apply(module, set_training, &(bool){false});
}

static tn_status set_requires_grad(tn_module *module, void *requires_grad) {
    for (size_t i = 0; i < module->count; i++)
        if (module->members[i].kind == TN_MEMBER_PARAMETER)
            TN_TRY(tn_set_requires_grad(module->members[i].handle, *(const bool *)requires_grad));
    return TN_OK;
}

tn_status tn_module_requires_grad(tn_module *module, bool requires_grad) {
    TN_TRY(tn_check_pointer("module_requires_grad", "module", module));
    return tn_module_apply(module, set_requires_grad, &requires_grad);
}

static tn_status drop_gradients(tn_module *module, void *unused) {
    (void)unused;
    for (size_t i = 0; i < module->count; i++)
        if (module->members[i].kind == TN_MEMBER_PARAMETER)
            TN_TRY(tn_set_grad(module->members[i].handle, NULL));
    return TN_OK;
}

tn_status tn_module_zero_grad(tn_module *module) {
    TN_TRY(tn_check_pointer("module_zero_grad", "module", module));
    return tn_module_apply(module, drop_gradients, NULL);
}

bool tn_is_training(const tn_module *module) {
    watch(module);
    return module && module->training;
}

static tn_member *find_member(const tn_module *module, const char *name, size_t length) {
    watch(module);
    for (size_t i = 0; i < module->count; i++) {
        tn_member *member = &module->members[i];
        if (strncmp(member->name, name, length) == 0 && !member->name[length])
            return member;
    }
    return NULL;
}

void *tn_member_handle(const tn_module *module, const char *name) {
    const tn_member *member = find_member(module, name, strlen(name));
    return member ? member->handle : NULL;
}

static void *find_path(const char *op, const tn_module *module, const char *path, bool child) {
    if (tn_check_pointer(op, "module", module) || tn_check_pointer(op, "path", path))
        return NULL;
    for (const char *rest = path;;) {
        size_t length = strcspn(rest, ".");
        const tn_member *member = find_member(module, rest, length);
        bool last = !rest[length], wants_child = child || !last;
        if (!member || (member->kind == TN_MEMBER_CHILD) != wants_child) {
            tn_fail(TN_ERROR_NAME_NOT_FOUND, op, "there is no %s \"%.*s\"",
                    wants_child ? "child" : "parameter or buffer", (int)(rest + length - path),
                    path);
            return NULL;
        }
        if (last)
            return member->handle;
        module = member->handle;
        rest += length + 1;
    }
}

tn_tensor *tn_module_tensor(const tn_module *module, const char *path) {
    return find_path("module_tensor", module, path, false);
}

tn_module *tn_module_child(const tn_module *module, const char *path) {
    return find_path("module_child", module, path, true);
}

static tn_status check_name(const char *op, const tn_module *module, const char *name,
                            tn_member_kind kind) {
    TN_TRY(tn_check_pointer(op, "module", module));
    TN_TRY(tn_check_pointer(op, "name", name));
    if (!*name || strchr(name, '.'))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "the name \"%s\" is empty or has a dot", name);
    const tn_member *old = find_member(module, name, strlen(name));
    if (old && old->kind != kind)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "\"%s\" is the name of a %s already", name,
                       kind_names[old->kind]);
    return TN_OK;
}

tn_status tn_set_member(tn_module *module, const tn_member *given) {
    tn_member *member = find_member(module, given->name, strlen(given->name));
    if (!member) {
        TN_TRY(tn_reserve(&module->members, &module->capacity, module->count + 1, sizeof *member));
        member = &module->members[module->count];
        *member = (tn_member){tn_strdup(given->name), given->kind, .wide = given->wide};
        if (!member->name)
            return TN_ERROR_OUT_OF_MEMORY;
        module->count++;
    }
    module->changes++;
    void *old = member->handle;
    member->handle = tn_retain(given->handle);
    member->unsaved = given->unsaved;
    tn_release(old);
    return TN_OK;
}

static tn_status set_member(tn_module *module, const char *name, tn_member_kind kind,
                            void *handle) {
    return tn_set_member(module, &(tn_member){(char *)name, kind, .handle = handle});
}

tn_status tn_module_set_parameter(tn_module *module, const char *name, tn_tensor *t) {
    const char *op = "module_set_parameter";
    TN_TRY(tn_check_tensors(op, TN_TENSORS(t)));
    TN_TRY(check_name(op, module, name, TN_MEMBER_PARAMETER));
    if (!tn_is_leaf(t))
        return tn_fail(TN_ERROR_CANNOT_SET_VARIABLE, op,
                       "\"%s\" is a result of %s, not a leaf; use tn_detach", name, tn_grad_fn(t));
    TN_TRY(tn_set_requires_grad(t, true));
    return set_member(module, name, TN_MEMBER_PARAMETER, t);
}

static tn_status set_buffer(const char *op, tn_module *module, const char *name, tn_tensor *t,
                            bool unsaved) {
    TN_TRY(tn_check_tensors(op, TN_TENSORS(t)));
    TN_TRY(check_name(op, module, name, TN_MEMBER_BUFFER));
    return tn_set_member(module,
                         &(tn_member){(char *)name, TN_MEMBER_BUFFER, t, .unsaved = unsaved});
}

tn_status tn_module_set_buffer(tn_module *module, const char *name, tn_tensor *t) {
    return set_buffer("module_set_buffer", module, name, t, false);
}

tn_status tn_module_set_unsaved_buffer(tn_module *module, const char *name, tn_tensor *t) {
    return set_buffer("module_set_unsaved_buffer", module, name, t, true);
}

static bool contains(const tn_module *outer, const tn_module *inner) {
    for (size_t i = 0; i < outer->count; i++)
        if (outer->members[i].kind == TN_MEMBER_CHILD && contains(outer->members[i].handle, inner))
            return true;
    return outer == inner;
}

static tn_status set_child(const char *op, tn_module *module, const char *name, tn_module *child) {
    TN_TRY(check_name(op, module, name, TN_MEMBER_CHILD));
    if (!child)
        return tn_fail(TN_ERROR_NULL_ARGUMENT, op, "the child \"%s\" is NULL", name);
    if (contains(child, module))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "the child \"%s\" contains the module", name);
    return set_member(module, name, TN_MEMBER_CHILD, child);
}

tn_status tn_module_set_child(tn_module *module, const char *name, tn_module *child) {
    return set_child("module_set_child", module, name, child);
}

tn_status tn_nn_append(tn_module *sequential, tn_module *layer) {
    TN_TRY(tn_check_pointer("nn_append", "sequential", sequential));
    size_t place = 0;
    for (size_t i = 0; i < sequential->count; i++)
        place += sequential->members[i].kind == TN_MEMBER_CHILD;
    char name[24];
    do
        (void)snprintf(name, sizeof name, "%zu", place++);
    while (tn_member_handle(sequential, name));
    return set_child("nn_append", sequential, name, layer);
}
