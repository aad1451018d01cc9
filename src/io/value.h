/* The inside of a nested value. */
#ifndef TN_IO_VALUE_H
#define TN_IO_VALUE_H

#include "io/names.h"

#include <tenon/io.h>

/* The most bytes of any file's header, and of the names that are made for nested tensors. */
#define TN_MAX_HEADER_BYTES 100000000

/* What a tensor that has no name is called, as in NumPy's archives. */
#define TN_LONE_NAME "arr_0"

struct tn_value {
    tn_object object;
    tn_value_kind kind;
    uint8_t depth;      /* of the containers from here down */
    atomic_bool sealed; /* it is inside a container */
    /* The values from here down, with one more for every 16 bytes of text. One that is shared
     * counts each time, so this is what a walk costs. */
    uint32_t weight;
    union {
        tn_number number;
        size_t length; /* of `bytes` */
        struct {
            tn_tensor *tensor;
            tn_quant quant;
        };
        struct {
            tn_value **items; /* in a dictionary, each follows its key */
            size_t capacity;
            int count;
            tn_names labels; /* of the keys */
        };
    };
    char bytes[];
};

static inline bool tn_is_container(const tn_value *value) {
    return tn_value_kind_of(value) >= TN_VALUE_LIST;
}

/* Whether a value is text that C can take as a name: with no NUL in it. */
bool tn_is_name(const tn_value *value);

/* Whether a value is a dictionary of nothing but named tensors. */
bool tn_is_flat(const tn_value *value);

/* The dtype that holds a bool or a number exactly. */
tn_dtype tn_number_dtype(const tn_value *value);

/* "a list", "text" and so on, for errors. */
const char *tn_kind_phrase(const tn_value *value);

#endif
