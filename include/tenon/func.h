/* Functions as values, and the transforms that make new ones. They nest in any order:
 *
 *     tn_function *gradient = tn_func_grad(tn_function_of(compute_loss, NULL), NULL);
 *     tn_function *each = tn_func_vmap(gradient, TN_VMAP(.in_axes = TN_AXES(TN_NONE, 0)));
 *     tn_tensor *per_sample_gradients = tn_invoke(each, TN_TENSORS(weights, samples));
 *
 * Lists and functions are handles like tensors (scope.h). A call that fails to make one returns
 * NULL, which every function here takes and passes on. */
#ifndef TENON_FUNC_H
#define TENON_FUNC_H

#include <tenon/view.h>

/** What a function returns: some outputs, and then auxiliary tensors that are not differentiated.
 */
typedef struct tn_list tn_list;

/** A list of outputs. */
TN_API tn_list *tn_list_of(tn_tensors outputs);
/** A list of outputs and auxiliary tensors. Each transform passes the latter on after its own. */
TN_API tn_list *tn_list_with_aux(tn_tensors outputs, tn_tensors aux);
/** The outputs, lent for as long as the list lives. */
TN_API tn_tensors tn_list_outputs(const tn_list *list);
/** The auxiliary tensors, lent likewise. */
TN_API tn_tensors tn_list_aux(const tn_list *list);
/** Entry `index` of the outputs and then the auxiliary tensors, as a result. */
TN_API tn_tensor *tn_list_at(const tn_list *list, int index);

/** A counted handle to a function from tensors to tensors. */
typedef struct tn_function tn_function;

/** A function of one output. `body` runs inside a scope. */
TN_API tn_function *tn_function_of(tn_tensor *(*body)(tn_tensor *const *inputs, void *context),
                                   void *context);
/** A function of any number. `body` runs inside a scope, and returns NULL after an error.
 * `release`, if given, is called on `context` when the function is freed or cannot be made. */
TN_API tn_function *tn_function_new(tn_list *(*body)(tn_tensors inputs, void *context),
                                    void *context, void (*release)(void *context));
/** Calls a function, and returns its first output. */
TN_API tn_tensor *tn_invoke(tn_function *f, tn_tensors inputs);
/** Calls a function, and returns all that it does. */
TN_API tn_list *tn_invoke_all(tn_function *f, tn_tensors inputs);

typedef struct {
    tn_ints
        argnums; /**< the inputs to differentiate by, or TN_ALL_AXES; the default is the first */
} tn_grad_options;
#define TN_GRAD(...) TN_OPTIONS(tn_grad_options, .argnums.count = 0, __VA_ARGS__)

/** The function that gives the gradient of `f`, a real scalar, by each chosen input. */
TN_API tn_function *tn_func_grad(tn_function *f, const tn_grad_options *options);
/** Likewise, with the value of `f` before the gradients. */
TN_API tn_function *tn_func_value_and_grad(tn_function *f, const tn_grad_options *options);

/** Calls `f`, and makes `*pullback`: the function from a gradient for each output to a gradient for
 * each chosen input. With NULL options, all inputs are chosen. */
TN_API tn_list *tn_func_vjp(tn_function *f, tn_tensors primals, tn_function **pullback,
                            const tn_grad_options *options);
/** The outputs of `f` and then their tangents, given a tangent or NULL for each input. */
TN_API tn_list *tn_func_jvp(tn_function *f, tn_tensors primals, tn_tensors tangents);
/** The Hessian of `f` times `tangents`: one output for each input whose tangent is not NULL. */
TN_API tn_list *tn_func_hvp(tn_function *f, tn_tensors primals, tn_tensors tangents);

/** The function that gives the Jacobian of `f` in reverse mode: for each output and, within that,
 * each chosen input, a block with the output's axes and then the input's. A complex tensor counts
 * as real, with a last axis of (real, imaginary). */
TN_API tn_function *tn_func_jacrev(tn_function *f, const tn_grad_options *options);
/** The same in forward mode, which is faster where inputs are fewer than outputs. */
TN_API tn_function *tn_func_jacfwd(tn_function *f, const tn_grad_options *options);
/** tn_func_jacfwd of tn_func_jacrev. */
TN_API tn_function *tn_func_hessian(tn_function *f, const tn_grad_options *options);

/** What a random draw inside vmap does across the batch. */
typedef enum { TN_RANDOMNESS_ERROR, TN_RANDOMNESS_SAME, TN_RANDOMNESS_DIFFERENT } tn_randomness;

typedef struct {
    tn_ints in_axes;  /**< the mapped axis of each input, or TN_NONE; one for all; by default 0 */
    tn_ints out_axes; /**< likewise for the results; TN_NONE is for one that is not mapped */
    tn_randomness randomness;
    int64_t chunk_size; /**< the most entries to run at once, to save memory; 0 for all */
} tn_vmap_options;
#define TN_VMAP(...) TN_OPTIONS(tn_vmap_options, .chunk_size = 0, __VA_ARGS__)

/** The function that maps `f` over an axis of its inputs. `f` runs once, on whole batches. */
TN_API tn_function *tn_func_vmap(tn_function *f, const tn_vmap_options *options);

/** The function that gives what `f` does, but saves nothing for backward: `f` runs again then, with
 * the same random draws. It must do the same again, so its inputs and weights must not change. */
TN_API tn_function *tn_func_checkpoint(tn_function *f);

typedef struct {
    const char *name; /**< for errors and tn_grad_fn */
    tn_tensors saved; /**< what the two rules read: inputs, outputs or any other tensors */
    /** From `saved` and then each output's gradient to each input's. What it gives for an input
     * that needs none is ignored. Without it, reverse mode is an error. */
    tn_function *backward;
    /** From `saved` and then each input's tangent to each output's. Without it, forward mode is an
     * error. */
    tn_function *jvp;
} tn_derivative;
#define TN_DERIVATIVE(...) TN_OPTIONS(tn_derivative, .name = "custom", __VA_ARGS__)

/** Views of `outputs`, however they were worked out from `inputs`, that have the caller's own
 * derivative in place of their history. Rules written with tensor ops work to any order and under
 * every transform. An output that shares memory with an input is copied. */
TN_API tn_list *tn_with_derivative(tn_tensors inputs, tn_tensors outputs,
                                   const tn_derivative *derivative);

typedef struct {
    double eps, atol, rtol;
    bool check_forward_ad; /**< check forward mode too */
} tn_gradcheck_options;
#define TN_GRADCHECK(...) \
    TN_OPTIONS(tn_gradcheck_options, .eps = 1e-6, .atol = 1e-5, .rtol = 1e-3, __VA_ARGS__)

/** Compares the derivatives of `f`, by each input that requires a gradient, with central
 * differences. Those inputs must be f64 or c128. The error names an entry that differs. */
TN_API tn_status tn_gradcheck(tn_function *f, tn_tensors inputs,
                              const tn_gradcheck_options *options);

#endif
