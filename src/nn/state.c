/* A module's tensors by name: listing them, and loading values into them. */
#include "core/memory.h"
#include "io/names.h"
#include "nn/module.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <tenon/autograd.h>
#include <tenon/view.h>

/* Listing */

typedef struct {
    tn_dict *found;
    tn_dict *seen; /* by id, when parameters are listed once each; NULL for the whole state */
    char *path;
    size_t capacity;
} listing;

static tn_status list_tensor(listing *list, tn_tensor *t) {
    if (!list->seen)
        return tn_dict_set(list->found, list->path, tn_detach(t));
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
            if (member->kind != kind || (kind == TN_MEMBER_BUFFER && list->seen))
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

static tn_dict *list_tensors(const char *op, const tn_module *module, bool whole_state) {
    if (tn_check_pointer(op, "module", module))
        return NULL;
    tn_scope_begin();
    listing list = {.found = tn_dict_new(), .seen = whole_state ? NULL : tn_dict_new()};
    list_members(&list, module, 0);
    tn_free(list.path);
    return tn_scope_end_with_object(list.found);
}

tn_dict *tn_named_parameters(const tn_module *module) {
    return list_tensors("named_parameters", module, false);
}

tn_dict *tn_state_dict(const tn_module *module) {
    return list_tensors("state_dict", module, true);
}

static bool same_tensors(tn_tensors a, tn_tensors b) {
    return a.count == b.count &&
           (!a.count || memcmp(a.values, b.values, (size_t)a.count * sizeof(tn_tensor *)) == 0);
}

tn_tensors tn_parameters(tn_module *module) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    tn_dict *spare = tn_claim(list_tensors("parameters", module, false));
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

static tn_status check_names_and_shapes(const tn_dict *targets, const tn_dict *state, bool strict) {
    faults missing = {.kind = "missing"}, unexpected = {.kind = "unexpected"},
           misshapen = {.kind = "misshapen"};
    for (int i = 0; i < tn_dict_count(targets); i++) {
        const char *name = tn_dict_name(targets, i);
        const tn_tensor *target = tn_dict_find(targets, name), *source = tn_dict_find(state, name);
        if (!source && strict)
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

static tn_status check_copy(const char *name, const tn_tensor *target, const tn_tensor *source) {
    if (tn_is_meta(target) || tn_is_meta(source))
        return tn_fail(TN_ERROR_META_TENSOR, OP, "\"%s\" is a meta tensor in the %s", name,
                       tn_is_meta(source) ? "state" : "module");
    if (tn_is_read_only(target) || tn_overlaps_itself(target))
        return tn_fail(TN_ERROR_CANNOT_SET_VARIABLE, OP,
                       "\"%s\" is read-only or a broadcast, and cannot be written", name);
    if (tn_isdtype(source->dtype, TN_KIND_COMPLEX) && !tn_isdtype(target->dtype, TN_KIND_COMPLEX))
        return tn_fail(TN_ERROR_DTYPE_MISMATCH, OP,
                       "\"%s\" is %s in the state, which %s cannot hold", name,
                       tn_dtype_name(source->dtype), tn_dtype_name(target->dtype));
    return TN_OK;
}

/* Does all that can fail before the first write. */
static tn_status convert_all(const tn_dict *targets, const tn_dict *state, tn_dict *values) {
    for (int i = 0; i < tn_dict_count(targets); i++) {
        const char *name = tn_dict_name(targets, i);
        tn_tensor *target = tn_dict_find(targets, name), *source = tn_dict_find(state, name);
        if (source) {
            TN_TRY(check_copy(name, target, source));
            TN_TRY(tn_dict_set(values, name,
                               tn_to(tn_astype(source, target->dtype), tn_device_of(target))));
        }
    }
    return TN_OK;
}

tn_status tn_load_state_into(const tn_dict *targets, const tn_dict *state, bool strict) {
    TN_TRY(tn_check_pointer(OP, "targets", targets));
    TN_TRY(tn_check_pointer(OP, "state", state));
    TN_TRY(check_names_and_shapes(targets, state, strict));
    tn_scope_begin();
    tn_no_grad();
    tn_dict *values = tn_dict_new();
    tn_status status = convert_all(targets, state, values);
    for (int i = 0; i < tn_dict_count(values) && !status; i++)
        status = tn_set_value(tn_dict_find(targets, tn_dict_name(values, i)),
                              tn_dict_values(values).values[i]);
    return tn_scope_end_status();
}

tn_status tn_load_state_dict(tn_module *module, const tn_dict *state) {
    TN_TRY(tn_check_pointer(OP, "module", module));
    tn_scope_begin();
    tn_load_state_into(tn_state_dict(module), state, true);
    return tn_scope_end_status();
}
