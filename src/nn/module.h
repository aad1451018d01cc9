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
    bool unsaved; /* a buffer that is not in the state dictionary */
    bool wide;    /* a buffer that stays in f32 when the module is converted to 16 bits */
} tn_member;

struct tn_module {
    tn_object object;
    tn_forward_fn *forward;
    void *context;
    void *context_owner; /* a counted object that releases it, which clones share; or NULL */
    bool training;
    uint64_t changes;   /* to its members */
    tn_member *members; /* in the order in which they were added */
    size_t count, capacity;
    tn_dict *listed; /* keeps the list that tn_parameters lent */
};

/* The handle of the module's own member of that name; NULL, and no error, if there is none. */
void *tn_member_handle(const tn_module *module, const char *name);

/* Adds a member like `given`, or gives the one of its name that handle. The name has been checked.
 */
tn_status tn_set_member(tn_module *module, const tn_member *given);

/* For the built-in layers */

/* A module whose context is a copy of `settings`. */
tn_module *tn_new_layer(tn_forward_fn *forward, const void *settings, size_t size);

/* Gives a layer a drawn weight of `shape`, and a bias of `bias_size` unless that is TN_NONE. */
void tn_add_weights(tn_module *layer, tn_ints shape, int64_t bias_size);

tn_status tn_check_features(const char *op, int64_t inputs, int64_t outputs);
tn_status tn_check_probability(const char *op, double p);

#endif
