/* What a module holds. */
#ifndef TN_NN_MODULE_H
#define TN_NN_MODULE_H

#include "core/tensor.h"

#include <tenon/nn.h>

typedef enum { TN_MEMBER_PARAMETER, TN_MEMBER_BUFFER, TN_MEMBER_CHILD } tn_member_kind;

typedef struct {
    char *name;
    tn_member_kind kind;
    void *handle; /* a tn_module if it is a child, else a tn_tensor */
} tn_member;

struct tn_module {
    tn_object object;
    tn_forward_fn *forward;
    void *context;
    void (*release)(void *context);
    bool training;
    uint64_t changes;   /* to its members */
    tn_member *members; /* in the order in which they were added */
    size_t count, capacity;
    tn_dict *listed; /* keeps the list that tn_parameters lent */
};

/* The handle of the module's own member of that name; NULL, and no error, if there is none. */
void *tn_member_handle(const tn_module *module, const char *name);

#endif
