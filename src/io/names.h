/* A list of distinct names that is hashed, so that finding the place of one takes constant time. */
#ifndef TN_IO_NAMES_H
#define TN_IO_NAMES_H

#include "core/tensor.h"

#include <tenon/io.h>

/* A tensor's id as a name, with which a dictionary is a set of tensors. */
tn_text tn_id_text(const tn_tensor *t);

/* All zeros is the empty list. */
typedef struct {
    char **list;
    size_t capacity;
    int count;
    struct tn_name_slot *slots;
    size_t slot_count; /* a power of 2, and at least twice `count` */
} tn_names;

/* The place of `name`, or -1. */
int tn_names_find(const tn_names *names, const char *name);

/* Appends a copy of a name that is not in the list. */
tn_status tn_names_add(tn_names *names, const char *name);

/* Raises TN_ERROR_NAME_NOT_FOUND with the names nearest to `name`. `what` is a noun: "tensor". */
tn_status tn_fail_unknown_name(const char *op, const char *what, const char *name,
                               const tn_names *names);

void tn_names_free(tn_names *names);

/* The names of a dictionary's tensors, in their order. */
const tn_names *tn_dict_names(const tn_dict *dict);

#endif
