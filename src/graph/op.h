/* The op descriptor, and the one path that every op takes. */
#ifndef TN_GRAPH_OP_H
#define TN_GRAPH_OP_H

#include "kernel/backend.h"

#define TN_MAX_OUTPUTS 8

typedef struct tn_op tn_op;

/* One use of an op. `attrs` is plain data with no pointers; a node keeps a copy of it. */
typedef struct {
    const tn_op *op;
    const char *name; /* for errors and tn_grad_fn; static */
    tn_tensors inputs;
    const void *attrs;
    size_t attrs_size;
    int output_count;
} tn_call;

/* A call with one output: `TN_CALL(&sum_op, "sum", &attrs, x)`. */
#define TN_CALL(op, name, attrs, ...) \
    (&(const tn_call){op, name, TN_TENSORS(__VA_ARGS__), attrs, sizeof *(attrs), 1})
#define TN_PLAIN_CALL(op, name, ...) \
    (&(const tn_call){op, name, TN_TENSORS(__VA_ARGS__), NULL, 0, 1})

/* What a derivative rule is given. Rules are written with tensor ops, and run inside a scope. */
typedef struct {
    /* In reverse mode, an input or output that `saves` left out is a meta tensor of its layout. */
    const tn_call *call;
    tn_tensor *const *inputs;
    tn_tensor *const *outputs;
    /* Reverse: the gradient of each output. Forward: the tangent of each input. NULL stands for
     * zero, and at least one is not NULL. */
    tn_tensor *const *seeds;
    /* Reverse: the inputs whose gradient is needed; at least one is. */
    const bool *wanted;
} tn_rule;

/* Bits of the mask that `saves` returns. Inputs from the 30th on share a bit. */
#define TN_SAVE_INPUT(i) (1U << ((i) < 29 ? (i) : 29))
#define TN_SAVE_LAST_OUTPUT (1U << 30) /* for one that is not differentiated, such as indices */
#define TN_SAVE_OUTPUTS (1U << 31)

struct tn_op {
    /* Checks the call, and makes each output with tn_tensor_new, reading no data. The inputs are
     * valid tensors. The outputs start as NULL, and the path releases them on failure. */
    tn_status (*infer)(const tn_call *call, tn_tensor **outputs);

    /* Fills the outputs with tn_run. Not called on meta tensors, or if every output is empty. If it
     * is NULL the op is one launch of `primitive`, with the attrs as its parameters. */
    tn_status (*run)(const tn_call *call, tn_tensor *const *outputs);
    tn_primitive primitive;

    /* Instead of running: `infer` makes the output with tn_tensor_view of input 0. */
    bool is_view;

    /* Its results are made on the current device, wherever its inputs are. */
    bool creates;

    /* The attrs are one pointer to a counted object, which a node keeps alive. */
    bool holds_handle;

    /* For tn_apply_into: a mask of the inputs whose very elements may be an output's. */
    unsigned in_place;

    /* What `vjp` reads the values of, given the inputs that need a gradient. NULL means nothing. */
    unsigned (*saves)(const tn_call *call, const bool *wanted);

    /* Sets grads[i] for each wanted input; one left NULL is zero. A gradient may keep the shape
     * that its input was broadcast to, and any dtype: the walk sums and casts it. Outputs that are
     * not floating-point or complex are never differentiated, and need no rules. */
    void (*vjp)(const tn_rule *rule, tn_tensor **grads);

    /* Optional, for an op whose gradient touches little of input 0: adds it in place to `total`. */
    tn_status (*vjp_add)(const tn_rule *rule, tn_tensor *total);

    /* Sets each output's tangent, which is then broadcast and cast to fit; NULL is zero. */
    void (*jvp)(const tn_rule *rule, tn_tensor **tangents);

    /* Instead of those three: the op as a composite, used whenever it is differentiated. */
    void (*expand)(const tn_call *call, tn_tensor **outputs);

    /* Does a whole batch of `size` calls with tensor ops, inside a scope. Each input marked in
     * `batched` has a new first axis, and each output must. `infer` has passed on a single call. */
    void (*batch)(const tn_call *call, const bool *batched, int64_t size, tn_tensor **outputs);
};

/* The result of a call with one output. */
tn_tensor *tn_apply(const tn_call *call);

/* The results of a call with any number. On failure each is the error. */
tn_status tn_apply_all(const tn_call *call, tn_tensor **outputs);

/* Writes a call's results into `targets`, which have their dtypes and shapes that they broadcast
 * to, as tn_copy_from would. Where nothing is differentiated it makes no temporary, so `run` must
 * take outputs of any such shape and any layout. */
tn_status tn_apply_into(const tn_call *call, tn_tensor *const *targets);

/* The same call on other inputs, for rules. */
static inline tn_call tn_call_on(const tn_call *call, tn_tensor *const *inputs) {
    tn_call other = *call;
    other.inputs.values = inputs;
    return other;
}

/* Hands a launch to its device, and to the trace if one is being recorded. Does nothing if every
 * output is empty. For `run` functions alone. */
tn_status tn_run(const tn_launch *launch);

/* Gives a dense meta tensor the storage that launches will fill, on the current device: in a `run`
 * function, that of its outputs. While a trace is being recorded, that has no data. */
tn_status tn_allocate_result(tn_tensor *t);

/* tn_tensor_new and tn_allocate_result: a row-major tensor for a `run` function's own use. */
tn_tensor *tn_temporary(const char *op, tn_ints shape, tn_dtype dtype);

/* The one way for the host to read values: raises unless `t` has data that may be read now. It has
 * none if it is a meta tensor, inside a vmap or in a trace. */
tn_status tn_check_readable(const char *op, tn_tensor *t);

/* Whether tn_check_readable would pass, for ops that can do without the values. */
bool tn_is_readable(tn_tensor *t);

#endif
