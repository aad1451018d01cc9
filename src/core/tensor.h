/* The tensor and its storage. Constructors here return a reference that is the caller's and in no
 * scope, or NULL after raising; tn_result turns either into an op's result. */
#ifndef TN_CORE_TENSOR_H
#define TN_CORE_TENSOR_H

#include "core/device.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/object.h"
#include "core/shape.h"

#include <pthread.h>

typedef struct tn_storage {
    atomic_long references; /* these four change through tn_counter_add */
    atomic_long version;    /* moves with every write */
    atomic_long savers;     /* nodes' saved values, and */
    atomic_long borrowers;  /* writable loans, which exclude each other: see io/loan.h */
    char *data;             /* NULL in a result that has only been recorded: see graph/trace.h */
    size_t bytes;
    uint64_t id; /* of the tensor that it was made for */
    tn_device device;
    bool inline_data; /* it follows this struct */
    bool in_trace;    /* the trace that it was made in holds a reference */
    bool read_only;
    bool foreign;          /* a caller's buffer, which other storages may overlap */
    pthread_mutex_t *lock; /* in state that any thread may update: held for each launch on it */
    void (*release)(void *context);
    void *context;
} tn_storage;

struct tn_tensor {
    tn_object object;

    /* The value. None of this changes once the tensor has been handed out. */
    tn_storage *storage; /* NULL in a meta tensor */
    int64_t *shape;
    int64_t *strides; /* in elements, signed */
    int64_t offset;
    int64_t count;
    uint64_t id; /* see tn_new_id */
    const tn_error *error;
    tn_dtype dtype;
    int rank;
    bool conj;
    uint8_t preference; /* 1 + the device that its ops run on, or 0 */

    /* Its place in derivatives and transforms: see graph/level.h. The core only releases these. */
    bool batched;             /* this or a tensor inside it belongs to a vmap */
    int output;               /* which of `node`'s outputs this is */
    struct tn_node *node;     /* the history */
    struct tn_anchor *anchor; /* in a leaf: keeps the node collecting a gradient */
    tn_tensor *tangent;
    struct tn_level *level; /* whose history and tangent those are; NULL for the default level */
    tn_tensor *inner;       /* with a level: the tensor that the levels below see */
    tn_tensor *base;        /* in a view: the tensor whose value a write changes */
    atomic_ulong epoch;     /* moves when a base gets a new history; a view holds the one it saw */

    void *wrapper; /* a language binding's object for this tensor; the library never reads it */
};

static inline tn_ints tn_shape_of(const tn_tensor *t) {
    return (tn_ints){t->shape, t->rank};
}

/* The address of the first element. */
static inline char *tn_address(const tn_tensor *t) {
    return t->storage->data + t->offset * tn_itemsize(t->dtype);
}

/* A meta tensor, dense with its axes in `order` from the slowest; NULL means row-major. */
tn_tensor *tn_tensor_new(const char *op, tn_ints shape, tn_dtype dtype, const int64_t *order);

/* Gives a dense meta tensor fresh storage in main memory, or none for TN_META. */
tn_status tn_tensor_allocate(tn_tensor *t, tn_device device);

/* tn_tensor_new and tn_tensor_allocate: a temporary for a back end or a reader. */
tn_tensor *tn_tensor_alloc(const char *op, tn_ints shape, tn_dtype dtype, const int64_t *order);

/* Another layout over the storage of `t`, with its dtype and conjugate flag and nothing of its
 * history. The caller vouches for the layout. */
tn_tensor *tn_tensor_view(const tn_tensor *t, tn_ints shape, const int64_t *strides,
                          int64_t offset);

/* The start of such a view: the caller sets its shape, strides and count, and may move its offset.
 */
tn_tensor *tn_tensor_begin_view(const tn_tensor *t, int rank);

/* tn_tensor_view with the same layout. */
tn_tensor *tn_tensor_alias(const tn_tensor *t);

/* The same layout without the storage. */
tn_tensor *tn_tensor_meta(const tn_tensor *t);

/* A number above every id so far, of any thread, and below this thread's later ones. Tensors take
 * theirs from a run that follows it, so what another thread makes later may still count as older.
 */
uint64_t tn_new_id(void);

/* Gives the caller's reference to the scope. NULL, after an error was raised, gives that error. */
tn_tensor *tn_result(tn_tensor *owned);

/* tn_from_number, with errors that name `op`. */
tn_tensor *tn_number_for(const char *op, tn_number value, tn_dtype dtype);

/* Whether the elements fill a block of memory, with the axes in any order and no reversal. */
bool tn_is_dense(const tn_tensor *t);

/* The places of the elements at the lowest and the highest address, relative to the first. */
void tn_reach(const tn_tensor *t, int64_t *lowest, int64_t *highest);

/* Whether two indices may name one element, as in a broadcast. */
bool tn_overlaps_itself(const tn_tensor *t);

/* Whether the two may have a byte in common. */
bool tn_may_overlap(const tn_tensor *a, const tn_tensor *b);

/* Whether each index gives the same address in both. */
bool tn_same_elements(const tn_tensor *a, const tn_tensor *b);

#endif
