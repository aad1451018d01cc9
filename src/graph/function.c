#include "graph/function.h"

#include "core/thread.h"

tn_status tn_check_handle(const char *op, const char *name, const void *handle) {
    tn_thread *thread = &tn_this_thread;
    for (size_t i = thread->depth; !handle && i-- > 0;)
        if (tn_scope_at(thread, i)->error)
            return tn_raise(tn_scope_at(thread, i)->error);
    return tn_check_pointer(op, name, handle);
}

static void finalize_list(void *object) {
    tn_list *list = object;
    for (int i = 0; i < list->count; i++)
        tn_release(list->values[i]);
}

tn_list *tn_list_new(int output_count, int aux_count) {
    size_t count = (size_t)output_count + (size_t)aux_count;
    tn_list *list =
        tn_give(tn_object_new(sizeof *list + count * sizeof(tn_tensor *), finalize_list));
    if (list) {
        list->output_count = output_count;
        list->count = (int)count;
    }
    return list;
}

tn_status tn_list_set(tn_list *list, int index, tn_tensor *t) {
    TN_TRY(tn_check_tensors("list", TN_TENSORS(t)));
    tn_assign(&list->values[index], t);
    return TN_OK;
}

tn_status tn_list_set_all(tn_list *list, int first, tn_tensors tensors) {
    for (int i = 0; i < tensors.count; i++)
        TN_TRY(tn_list_set(list, first + i, tensors.values[i]));
    return TN_OK;
}

tn_list *tn_list_with_aux(tn_tensors outputs, tn_tensors aux) {
    if (tn_check_tensors("list", outputs) || tn_check_tensors("list", aux))
        return NULL;
    tn_list *list = tn_list_new(outputs.count, aux.count);
    if (list) {
        tn_list_set_all(list, 0, outputs);
        tn_list_set_all(list, outputs.count, aux);
    }
    return list;
}

tn_list *tn_list_of(tn_tensors outputs) {
    return tn_list_with_aux(outputs, (tn_tensors){NULL, 0});
}

tn_tensors tn_list_outputs(const tn_list *list) {
    return list ? (tn_tensors){list->values, list->output_count} : (tn_tensors){NULL, 0};
}

tn_tensors tn_list_aux(const tn_list *list) {
    return list ? (tn_tensors){list->values + list->output_count, list->count - list->output_count}
                : (tn_tensors){NULL, 0};
}

tn_tensor *tn_list_at(const tn_list *list, int index) {
    if (tn_check_handle("list_at", "the list", list))
        return tn_failure();
    if (index < 0 || index >= list->count)
        return tn_error_tensor(TN_ERROR_INDEX_OUT_OF_RANGE, "list_at",
                               "index %d is out of range for a list of %d", index, list->count);
    return tn_result(tn_retain(list->values[index]));
}

static void finalize_function(void *object) {
    tn_function *f = object;
    if (f->release)
        f->release(f->context);
}

tn_function *tn_function_new(tn_body *body, void *context, void (*release)(void *context)) {
    tn_function *f = NULL;
    if (!body)
        tn_check_pointer("function", "body", NULL);
    else
        f = tn_object_new(sizeof *f, finalize_function);
    if (!f) {
        if (release)
            release(context);
        return NULL;
    }
    f->body = body;
    f->context = context;
    f->release = release;
    return tn_give(f);
}

typedef struct {
    tn_object object;
    tn_tensor *(*body)(tn_tensor *const *inputs, void *context);
    void *context;
} single_output;

static tn_list *call_single(tn_tensors inputs, void *context) {
    const single_output *single = context;
    return tn_list_of(TN_TENSORS(single->body(inputs.values, single->context)));
}

tn_function *tn_function_of(tn_tensor *(*body)(tn_tensor *const *inputs, void *context),
                            void *context) {
    single_output *single = tn_object_new(sizeof *single, NULL);
    if (!single)
        return NULL;
    single->body = body;
    single->context = context;
    return tn_function_new(body ? call_single : NULL, single, tn_release);
}

tn_list *tn_invoke_all(tn_function *f, tn_tensors inputs) {
    if (tn_check_handle("invoke", "the function", f) || tn_check_tensors("invoke", inputs))
        return NULL;
    tn_scope_begin();
    tn_list *results = f->body(inputs, f->context);
    tn_check_handle("invoke", "the function's result", results);
    return tn_scope_end_with_object(results);
}

tn_tensor *tn_invoke(tn_function *f, tn_tensors inputs) {
    tn_scope_begin();
    return tn_scope_end_with(tn_list_at(tn_invoke_all(f, inputs), 0));
}
