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
    if (module->release)
        module->release(module->context);
}

tn_module *tn_module_new(tn_forward_fn *forward, void *context, void (*release)(void *)) {
    tn_module *module = tn_object_new(sizeof *module, finalize);
    if (!module) {
        if (release)
            release(context);
        return NULL;
    }
    module->forward = forward;
    module->context = context;
    module->release = release;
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

static void set_training(tn_module *module, bool training) {
    watch(module);
    module->training = training;
    for (size_t i = 0; i < module->count; i++)
        if (module->members[i].kind == TN_MEMBER_CHILD)
            set_training(module->members[i].handle, training);
}

tn_status tn_train(tn_module *module) {
    TN_TRY(tn_check_pointer("train", "module", module));
    set_training(module, true);
    return TN_OK;
}

tn_status tn_eval(tn_module *module) {
    TN_TRY(tn_check_pointer("eval", "module", module));
    set_training(module, false);
    return TN_OK;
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

static tn_status set_member(tn_module *module, const char *name, tn_member_kind kind,
                            void *handle) {
    tn_member *member = find_member(module, name, strlen(name));
    if (!member) {
        TN_TRY(tn_reserve(&module->members, &module->capacity, module->count + 1, sizeof *member));
        member = &module->members[module->count];
        *member = (tn_member){tn_strdup(name), kind, NULL};
        if (!member->name)
            return TN_ERROR_OUT_OF_MEMORY;
        module->count++;
    }
    module->changes++;
    void *old = member->handle;
    member->handle = tn_retain(handle);
    tn_release(old);
    return TN_OK;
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

tn_status tn_module_set_buffer(tn_module *module, const char *name, tn_tensor *t) {
    TN_TRY(tn_check_tensors("module_set_buffer", TN_TENSORS(t)));
    TN_TRY(check_name("module_set_buffer", module, name, TN_MEMBER_BUFFER));
    return set_member(module, name, TN_MEMBER_BUFFER, t);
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
