/* Functions and lists as values: what transforms and the compiler take and give. */
#ifndef TN_GRAPH_FUNCTION_H
#define TN_GRAPH_FUNCTION_H

#include "core/tensor.h"

#include <tenon/func.h>

struct tn_list {
    tn_object object;
    int output_count, count; /* the auxiliary tensors follow the outputs */
    tn_tensor *values[];     /* references */
};

typedef tn_list *tn_body(tn_tensors inputs, void *context);

struct tn_function {
    tn_object object;
    tn_body *body;
    void *context;
    void (*release)(void *context);
};

static inline tn_tensors tn_list_all(const tn_list *list) {
    return (tn_tensors){list->values, list->count};
}

/* A list of the scope's with every entry NULL. NULL after raising. */
tn_list *tn_list_new(int output_count, int aux_count);

/* Sets an entry of a new list; raises if `t` is an error. */
tn_status tn_list_set(tn_list *list, int index, tn_tensor *t);

/* Sets consecutive entries from `first`. */
tn_status tn_list_set_all(tn_list *list, int first, tn_tensors tensors);

/* Raises for a NULL list or function: the error that made it so if one is pending, else a new one.
 */
tn_status tn_check_handle(const char *op, const char *name, const void *handle);

#endif
