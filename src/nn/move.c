/* Moving a module to another device or dtype, and copying one. */
#include "nn/move.h"

#include "autograd/leaf.h"
#include "core/arena.h"
#include "core/memory.h"
#include "core/storage.h"
#include "io/names.h"
#include "nn/module.h"

#include <tenon/tenon.h>

/* Replacing values */

/* What a variable's leaf is to get; both NULL if it has none. */
typedef struct {
    tn_tensor *layout, *grad;
} leaf_change;

static tn_status prepare(const char *op, tn_tensor *t, tn_tensor *value, leaf_change *change) {
    if (t->level || t->tangent || !tn_is_leaf(t))
        return tn_fail(TN_ERROR_CANNOT_SET_VARIABLE, op,
                       "a tensor of shape %s has a history or a tangent; detach it",
                       TN_SHAPE_TEXT(t));
    if (!tn_ints_equal(tn_shape_of(t), tn_shape_of(value)))
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, op, "shape %s cannot become shape %s",
                       TN_SHAPE_TEXT(t), TN_SHAPE_TEXT(value));
    if (!t->anchor)
        return TN_OK;
    TN_TRY(tn_check_dtype(op, value->dtype, TN_KIND_INEXACT));
    int64_t order[TN_MAX_RANK];
    tn_stride_order(tn_shape_of(value), value->strides, order);
    TN_TRY(tn_status_of(change->layout =
                            tn_result(tn_tensor_new(op, tn_shape_of(t), value->dtype, order))));
    tn_tensor *grad = tn_grad(t);
    if (!grad || (tn_is_meta(grad) && !tn_is_meta(value)))
        return TN_OK;
    change->grad = tn_to(tn_astype(tn_detach(grad), value->dtype), tn_device_of(value));
    return tn_status_of(change->grad);
}

static void replace(tn_tensor *t, const tn_tensor *value, const leaf_change *change) {
    tn_storage *old = t->storage;
    t->storage = tn_storage_retain(value->storage);
    tn_storage_release(old);
    for (int axis = 0; axis < t->rank; axis++)
        t->strides[axis] = value->strides[axis];
    t->offset = value->offset;
    t->dtype = value->dtype;
    t->conj = value->conj;
    t->preference = value->preference;
    tn_assign(&t->base, NULL);
    if (!t->anchor)
        return;
    tn_leaf *leaf = t->anchor->leaf;
    leaf->device = tn_device_of(t);
    tn_assign(&leaf->layout, change->layout);
    tn_leaf_set_grad(leaf, change->grad);
}

static bool is_same_value(const tn_tensor *t, const tn_tensor *value) {
    return t->storage == value->storage && t->dtype == value->dtype && t->offset == value->offset &&
           t->conj == value->conj && tn_ints_equal(tn_strides(t), tn_strides(value));
}

static tn_status replace_all(const char *op, tn_tensors variables, tn_tensors values) {
    TN_TRY(tn_check_tensors(op, variables));
    TN_TRY(tn_check_tensors(op, values));
    leaf_change *changes = tn_scope_alloc((size_t)variables.count, sizeof *changes);
    if (!changes)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < variables.count; i++) {
        if (is_same_value(variables.values[i], values.values[i]))
            continue;
        if (tn_this_thread.trace)
            return tn_fail(
                TN_ERROR_CANNOT_SET_VARIABLE, op,
                "a compiled function cannot replace a module's tensors; do that outside");
        TN_TRY(prepare(op, variables.values[i], values.values[i], &changes[i]));
    }
    for (int i = 0; i < variables.count; i++)
        if (!is_same_value(variables.values[i], values.values[i]))
            replace(variables.values[i], values.values[i], &changes[i]);
    return TN_OK;
}

tn_status tn_replace_values(const char *op, tn_tensors variables, tn_tensors values) {
    tn_scope_begin();
    replace_all(op, variables, values);
    return tn_scope_end_status();
}

/* Moving */

typedef struct {
    enum { TO_DEVICE, TO_EMPTY, TO_DTYPE } kind;
    tn_device device;
    tn_dtype dtype;
    tn_dict *variables, *values; /* by id */
} move;

static tn_tensor *moved(const move *m, const tn_member *member) {
    tn_tensor *t = tn_detach(member->handle);
    if (m->kind != TO_DTYPE)
        return m->kind == TO_EMPTY && tn_is_meta(t) ? tn_zeros(tn_shape(t), tn_dtype_of(t))
                                                    : tn_to(t, m->device);
    if (!tn_isdtype(tn_dtype_of(t), TN_KIND_FLOAT))
        return t;
    return tn_astype(t, member->wide ? tn_compute_dtype(m->dtype) : m->dtype);
}

static tn_status convert_members(tn_module *module, void *context) {
    const move *m = context;
    for (size_t i = 0; i < module->count; i++) {
        const tn_member *member = &module->members[i];
        if (member->kind == TN_MEMBER_CHILD)
            continue;
        tn_text id = tn_id_text(member->handle);
        if (tn_dict_find(m->variables, id.text))
            continue;
        TN_TRY(tn_dict_set(m->variables, id.text, member->handle));
        if (tn_dict_set(m->values, id.text, moved(m, member)))
            return tn_add_context("\"%s\"", member->name);
    }
    return TN_OK;
}

static tn_status move_module(const char *op, tn_module *module, move m) {
    TN_TRY(tn_check_pointer(op, "module", module));
    tn_scope_begin();
    m.variables = tn_dict_new();
    m.values = tn_dict_new();
    if (!tn_use_device(m.device) && !tn_module_apply(module, convert_members, &m))
        tn_replace_values(op, tn_dict_values(m.variables), tn_dict_values(m.values));
    return tn_scope_end_status();
}

tn_status tn_module_to(tn_module *module, tn_device device) {
    return move_module("module_to", module, (move){.kind = TO_DEVICE, .device = device});
}

tn_status tn_module_to_empty(tn_module *module, tn_device device) {
    return move_module("module_to_empty", module, (move){.kind = TO_EMPTY, .device = device});
}

tn_status tn_module_astype(tn_module *module, tn_dtype dtype) {
    TN_TRY(tn_check_dtype("module_astype", dtype, TN_KIND_FLOAT));
    return move_module("module_astype", module, (move){.kind = TO_DTYPE, .dtype = dtype});
}

/* Cloning */

/* The copy of each tensor and module met so far. The scope owns them. */
typedef struct {
    tn_table places;
    void **copies;
    size_t count, capacity;
} cloning;

static tn_module *clone_module(cloning *c, tn_module *module);

static void *clone_member(cloning *c, const tn_member *member) {
    int place = tn_table_find(&c->places, (uintptr_t)member->handle);
    if (place >= 0)
        return c->copies[place];
    void *copy;
    if (member->kind == TN_MEMBER_CHILD) {
        copy = clone_module(c, member->handle);
    } else {
        copy = tn_copy(tn_detach(member->handle));
        if (tn_set_requires_grad(copy, tn_requires_grad(member->handle)))
            return NULL;
    }
    if (!copy || tn_reserve(&c->copies, &c->capacity, c->count + 1, sizeof copy) ||
        tn_table_set(&c->places, (uintptr_t)member->handle, (int)c->count))
        return NULL;
    return c->copies[c->count++] = copy;
}

static tn_module *clone_module(cloning *c, tn_module *module) {
    tn_module *copy = tn_module_new(module->forward, NULL, NULL);
    if (!copy)
        return NULL;
    copy->context = module->context;
    copy->context_owner = tn_retain(module->context_owner);
    copy->training = module->training;
    for (size_t i = 0; i < module->count; i++) {
        tn_member member = module->members[i];
        if (!(member.handle = clone_member(c, &member)) || tn_set_member(copy, &member))
            return NULL;
    }
    return copy;
}

tn_module *tn_module_clone(tn_module *module) {
    if (tn_check_pointer("module_clone", "module", module))
        return NULL;
    cloning c = {.count = 0};
    tn_scope_begin();
    tn_module *copy = clone_module(&c, module);
    tn_table_free(&c.places);
    tn_free(c.copies);
    return tn_scope_end_with_object(copy);
}
