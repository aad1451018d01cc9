/* A trace: the launches that a function made, kept in place of being run.
 *
 * Tracing sits under every level, so derivatives, batching and views are gone by then. What is left
 * is commands that read and write layouts over buffers, one buffer for each storage. A result made
 * while recording has a storage with no data. The trace also notes what the function saw of the
 * host's state, so that a replay can tell whether it would still do the same. */
#ifndef TN_GRAPH_TRACE_H
#define TN_GRAPH_TRACE_H

#include "core/arena.h"
#include "core/thread.h"
#include "kernel/backend.h"

typedef enum {
    TN_BUFFER_TEMPORARY, /* lives within one run */
    TN_BUFFER_CONSTANT,  /* never changes; `storage` has its data */
    TN_BUFFER_KEPT,      /* `storage`, which the plan has for itself from run to run */
    TN_BUFFER_OUTPUT,    /* made afresh by each run, for its results */
    TN_BUFFER_INPUT,     /* the storage of an input, which differs from run to run */
    TN_BUFFER_CAPTURED   /* `storage` itself, with whatever it holds then */
} tn_buffer_kind;

typedef struct {
    tn_storage *storage; /* a reference, or NULL */
    size_t bytes;
    tn_buffer_kind kind;
    tn_device space;
    bool written;
    bool whole; /* though its group has it for itself, each block has all of it */
    bool named; /* reached through a tensor that is older than the trace */
    int input;  /* TN_BUFFER_INPUT: which */
    int group;  /* a temporary that one group alone uses, a block at a time; else 0 */
    /* A temporary's place in the run's memory, or in a thread's. An input's recorded offset. Bytes.
     */
    int64_t place;
} tn_buffer;

/* A tensor's layout, over a buffer. */
typedef struct {
    int buffer;
    tn_dtype dtype;
    bool conj;
    uint8_t preference; /* of a result */
    int rank;
    int split; /* in a group: the axis that is cut into blocks, or -1 */
    int64_t offset;
    int64_t block_stride; /* in a group: how far each block's partial sum is from the one before */
    int64_t *shape, *strides;
} tn_operand;

typedef struct {
    tn_primitive primitive;
    tn_device device;
    const char *op;
    const void *params;
    size_t params_size;
    int input_count, output_count; /* both 0 once it has been removed */
    tn_operand *operands;          /* the inputs and then the outputs */
    int group;                     /* from 1; 0 if it runs alone */
    int wave;   /* from 1: it may run at the same time as its neighbours that have the same */
    int kernel; /* from 1: the joint kernel that it is part of */
    pthread_mutex_t *lock; /* of a storage that it uses */
    bool away;             /* it needs more than the CPU and main memory */
    bool sliced;           /* a product that leaves partial sums: see compile/gpu/slices.h */
    bool checked;          /* a lookup whose indices an earlier one has checked */
    bool unguarded;        /* it writes lasting state even after a GPU has met a bad index */
    bool undoable;         /* it writes lasting state before an index check, which may yet fail */
    void *prepared[2]; /* by the back end: for the short blocks of its group, and the long ones */
} tn_command;

/* Bytes of the host's that the function read, as they were then. */
typedef struct {
    void *owner; /* a reference that keeps `address` valid, or NULL */
    const void *address;
    size_t size;
    char bytes[32];
} tn_watch;

/* A leaf older than the trace, whose gradient the function read or replaced. */
typedef struct {
    struct tn_node *leaf; /* a reference */
    bool reads;           /* before it replaced it */
    tn_tensor *before;    /* a reference to what it read, or NULL */
    tn_tensor *stand_in;  /* a reference to the new alias of that which it was given */
} tn_leaf_use;

typedef struct tn_trace {
    uint64_t first_id;
    tn_arena arena;
    tn_table seen; /* the buffer of a storage, the use of a leaf, the watch on an address */
    tn_command *commands;
    tn_buffer *buffers;
    tn_watch *watches;
    tn_leaf_use *leaves;
    int command_count, buffer_count, watch_count, leaf_count;
    size_t command_capacity, buffer_capacity, watch_capacity, leaf_capacity;
    bool has_walked;          /* it made a backward pass */
    const char *refused_read; /* the op that asked for values, even if its error was then cleared */
    const char *unrepeatable; /* why a replay would not do what the function does; or NULL */
} tn_trace;

void tn_trace_free(tn_trace *trace);

/* Appends a command or a buffer; the latter gives its number, or -1 after raising. */
tn_status tn_trace_append(tn_trace *trace, const tn_command *command);
int tn_trace_add_buffer(tn_trace *trace, tn_buffer_kind kind, tn_device space, size_t bytes);

/* Makes `operand` a layout in the trace's memory, with no split. */
tn_status tn_trace_layout(tn_trace *trace, tn_operand *operand, tn_ints shape,
                          const int64_t *strides);

/* A tensor that has storage as an operand. */
tn_status tn_trace_operand(tn_trace *trace, const char *op, const tn_tensor *t,
                           tn_operand *operand);

tn_status tn_trace_launch(tn_trace *trace, const tn_launch *launch);

/* Notes that the function used a current tensor. */
tn_status tn_trace_tensor(tn_trace *trace, tn_tensor *t);

/* Whether the host made `storage` while recording, and no launch has used it since. */
bool tn_trace_leaves_alone(const tn_trace *trace, const tn_storage *storage);

/* Raises because `op`, which is static, asked for values. The recording then fails. */
tn_status tn_trace_refuse_read(tn_trace *trace, const char *op);

/* Tells the trace, if one is being recorded, that what is recorded depends on up to 32 bytes that
 * `owner` holds. Code that changes those bytes calls this first, too. */
void tn_watch_bytes(const void *owner, const void *address, size_t size);

/* Has traces treat a tensor that the host has just made as state that was there all along. */
static inline void tn_make_lasting(tn_tensor *t) {
    t->storage->id = 0;
}

#endif
