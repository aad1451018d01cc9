/* A module's tensors by name: listing them, and loading values into them. */
#include "core/arena.h"
#include "core/memory.h"
#include "io/names.h"
#include "nn/module.h"
#include "nn/move.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <tenon/autograd.h>
#include <tenon/view.h>

/* Listing */

typedef enum { PARAMETERS, STATE, DETACHED_STATE } selection;

typedef struct {
    tn_dict *found;
    selection wanted;
    tn_dict *seen; /* by id, when parameters are listed once each; NULL for the whole state */
    char *path;
    size_t capacity;
} listing;

static tn_status list_tensor(listing *list, tn_tensor *t) {
    if (!list->seen)
        return tn_dict_set(list->found, list->path, list->wanted == STATE ? t : tn_detach(t));
    tn_text id = tn_id_text(t);
    if (tn_dict_find(list->seen, id.text))
        return TN_OK;
    TN_TRY(tn_dict_set(list->seen, id.text, t));
    return tn_dict_set(list->found, list->path, t);
}

/* In PyTorch's order: parameters, buffers, then children. The path has `length` bytes so far. */
static tn_status list_members(listing *list, const tn_module *module, size_t length) {
    for (tn_member_kind kind = TN_MEMBER_PARAMETER; kind <= TN_MEMBER_CHILD; kind++)
        for (size_t i = 0; i < module->count; i++) {
            const tn_member *member = &module->members[i];
            if (member->kind != kind || member->unsaved || (kind == TN_MEMBER_BUFFER && list->seen))
                continue;
            size_t end = length + strlen(member->name) + 1;
            TN_TRY(tn_reserve(&list->path, &list->capacity, end, 1));
            memcpy(list->path + length, member->name, end - length);
            if (kind == TN_MEMBER_CHILD)
                list->path[end - 1] = '.';
            TN_TRY(kind == TN_MEMBER_CHILD ? list_members(list, member->handle, end)
                                           : list_tensor(list, member->handle));
        }
    return TN_OK;
}

static tn_dict *list_tensors(const char *op, const tn_module *module, selection wanted) {
    if (tn_check_pointer(op, "module", module))
        return NULL;
    tn_scope_begin();
    listing list = {.found = tn_dict_new(),
                    .wanted = wanted,
                    .seen = wanted == PARAMETERS ? tn_dict_new() : NULL};
    list_members(&list, module, 0);
    tn_free(list.path);
    return tn_scope_end_with_object(list.found);
}

tn_dict *tn_named_parameters(const tn_module *module) {
    return list_tensors("named_parameters", module, PARAMETERS);
}

tn_dict *tn_state_dict(const tn_module *module) {
    return list_tensors("state_dict", module, DETACHED_STATE);
}

static bool same_tensors(tn_tensors a, tn_tensors b) {
    return a.count == b.count &&
           (!a.count || memcmp(a.values, b.values, (size_t)a.count * sizeof(tn_tensor *)) == 0);
}

tn_tensors tn_parameters(tn_module *module) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    tn_dict *spare = tn_claim(list_tensors("parameters", module, PARAMETERS));
    if (!spare)
        return (tn_tensors){NULL, 0};
    pthread_mutex_lock(&lock);
    if (!same_tensors(tn_dict_values(spare), tn_dict_values(module->listed))) {
        tn_dict *stale = module->listed;
        module->listed = spare;
        spare = stale;
    }
    tn_tensors parameters = tn_dict_values(module->listed);
    pthread_mutex_unlock(&lock);
    tn_release(spare);
    return parameters;
}

/* Loading */

#define OP "load_state_dict"
enum { NAMES_SHOWN = 8 };

/* The names that have one kind of fault, as a part of a message. */
typedef struct {
    const char *kind;
    int count;
    char text[2048];
} faults;

static void note_fault(faults *list, const char *name, const char *detail) {
    size_t length = strlen(list->text), room = sizeof list->text - length;
    if (list->count == 0)
        (void)snprintf(list->text, room, "; %s: \"%s\"%s", list->kind, name, detail);
    else if (list->count < NAMES_SHOWN)
        (void)snprintf(list->text + length, room, ", \"%s\"%s", name, detail);
    list->count++;
}

static const char *finish_faults(faults *list) {
    size_t length = strlen(list->text);
    if (list->count > NAMES_SHOWN)
        (void)snprintf(list->text + length, sizeof list->text - length, " and %d more",
                       list->count - NAMES_SHOWN);
    return list->text;
}

/* `given` has the place of a name under which the state holds each target, if it does. */
static tn_status check_names_and_shapes(const tn_dict *targets, const tn_dict *state,
                                        const tn_table *given, bool strict) {
    faults missing = {.kind = "missing"}, unexpected = {.kind = "unexpected"},
           misshapen = {.kind = "misshapen"};
    for (int i = 0; i < tn_dict_count(targets); i++) {
        const char *name = tn_dict_name(targets, i);
        const tn_tensor *target = tn_dict_find(targets, name), *source = tn_dict_find(state, name);
        if (strict && tn_table_find(given, (uintptr_t)target) < 0)
            note_fault(&missing, name, "");
        if (source && !tn_ints_equal(tn_shape(source), tn_shape(target))) {
            char detail[2 * sizeof(tn_text) + 16];
            (void)snprintf(detail, sizeof detail, " (%s, not %s)", TN_SHAPE_TEXT(source),
                           TN_SHAPE_TEXT(target));
            note_fault(&misshapen, name, detail);
        }
    }
    for (int i = 0; strict && i < tn_dict_count(state); i++)
        if (!tn_dict_find(targets, tn_dict_name(state, i)))
            note_fault(&unexpected, tn_dict_name(state, i), "");
    bool names_fit = !missing.count && !unexpected.count;
    if (names_fit && !misshapen.count)
        return TN_OK;
    return tn_fail(names_fit ? TN_ERROR_SHAPE_MISMATCH : TN_ERROR_NAME_NOT_FOUND, OP,
                   "the state does not fit%s%s%s", finish_faults(&missing),
                   finish_faults(&unexpected), finish_faults(&misshapen));
}

static tn_status check_value(const char *name, const tn_tensor *target, const tn_tensor *source,
                             bool replaces) {
    if (tn_is_meta(source))
        return tn_fail(TN_ERROR_META_TENSOR, OP, "\"%s\" is a meta tensor in the state", name);
    if (!replaces && (tn_is_read_only(target) || tn_overlaps_itself(target)))
        return tn_fail(TN_ERROR_CANNOT_SET_VARIABLE, OP,
                       "\"%s\" is read-only or a broadcast, and cannot be written", name);
    if (tn_isdtype(source->dtype, TN_KIND_COMPLEX) && !tn_isdtype(target->dtype, TN_KIND_COMPLEX))
        return tn_fail(TN_ERROR_DTYPE_MISMATCH, OP,
                       "\"%s\" is %s in the state, which %s cannot hold", name,
                       tn_dtype_name(source->dtype), tn_dtype_name(target->dtype));
    return TN_OK;
}

/* Tensors, and the values that they are to get. */
typedef struct {
    tn_dict *targets, *values;
} changes;

static tn_tensor *value_for(const tn_tensor *target, tn_tensor *source, bool assign) {
    tn_tensor *value = tn_detach(source);
    if (assign)
        return value;
    if (!tn_is_meta(target))
        return tn_to(tn_astype(value, target->dtype), tn_device_of(target));
    return source->dtype == target->dtype ? tn_copy_in_order(value, TN_ROW_MAJOR)
                                          : tn_astype(value, target->dtype);
}

/* All that can fail comes before the first write. `overwritten` collects the storages written to,
 * so that a later value which lies in one is copied out first. */
static tn_status load(const tn_dict *targets, const tn_dict *state, const tn_table *given,
                      tn_table *overwritten, bool assign) {
    changes written = {tn_dict_new(), tn_dict_new()}, replaced = {tn_dict_new(), tn_dict_new()};
    for (int i = 0; i < tn_dict_count(targets); i++) {
        const char *name = tn_dict_name(targets, i);
        tn_tensor *target = tn_dict_find(targets, name), *source = tn_dict_find(state, name);
        if (tn_table_find(given, (uintptr_t)target) != i)
            continue;
        const changes *kind = assign || tn_is_meta(target) ? &replaced : &written;
        TN_TRY(check_value(name, target, source, kind == &replaced));
        TN_TRY(tn_dict_set(kind->targets, name, target));
        tn_tensor *value = value_for(target, source, assign);
        TN_TRY(tn_status_of(value));
        if (tn_table_find(overwritten, (uintptr_t)value->storage) >= 0)
            value = tn_copy(value);
        TN_TRY(tn_dict_set(kind->values, name, value));
        if (kind == &written)
            TN_TRY(tn_table_set(overwritten, (uintptr_t)target->storage, i));
    }
    TN_TRY(
        tn_replace_values(OP, tn_dict_values(replaced.targets), tn_dict_values(replaced.values)));
    for (int i = 0; i < tn_dict_count(written.values); i++)
        TN_TRY(tn_set_value(tn_dict_values(written.targets).values[i],
                            tn_dict_values(written.values).values[i]));
    return TN_OK;
}

static tn_status load_into(const tn_dict *targets, const tn_dict *state, bool strict, bool assign) {
    TN_TRY(tn_check_pointer(OP, "targets", targets));
    TN_TRY(tn_check_pointer(OP, "state", state));
    tn_scope_begin();
    tn_no_grad();
    tn_table given = {0}, overwritten = {0};
    tn_status status = TN_OK;
    for (int i = 0; !status && i < tn_dict_count(targets); i++)
        if (tn_dict_find(state, tn_dict_name(targets, i)))
            status = tn_table_set(&given, (uintptr_t)tn_dict_values(targets).values[i], i);
    if (!status && !check_names_and_shapes(targets, state, &given, strict))
        load(targets, state, &given, &overwritten, assign);
    tn_table_free(&overwritten);
    tn_table_free(&given);
    return tn_scope_end_status();
}

tn_status tn_load_state_into(const tn_dict *targets, const tn_dict *state, bool strict) {
    return load_into(targets, state, strict, false);
}

tn_status tn_assign_state_to(const tn_dict *targets, const tn_dict *state, bool strict) {
    return load_into(targets, state, strict, true);
}

static tn_status load_module(tn_module *module, const tn_dict *state, bool assign) {
    TN_TRY(tn_check_pointer(OP, "module", module));
    tn_scope_begin();
    load_into(list_tensors(OP, module, STATE), state, true, assign);
    return tn_scope_end_status();
}

tn_status tn_load_state_dict(tn_module *module, const tn_dict *state) {
    return load_module(module, state, false);
}

tn_status tn_assign_state_dict(tn_module *module, const tn_dict *state) {
    return load_module(module, state, true);
}
