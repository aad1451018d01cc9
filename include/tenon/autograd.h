/* Derivatives that tensors carry: a history for reverse mode, and a tangent for forward mode. */
#ifndef TENON_AUTOGRAD_H
#define TENON_AUTOGRAD_H

#include <tenon/tensor.h>

/** Whether backward can pass through `t`. */
TN_API bool tn_requires_grad(tn_tensor *t);
/** Makes a floating-point or complex tensor a leaf that collects a gradient, or stops that. */
TN_API tn_status tn_set_requires_grad(tn_tensor *t, bool requires_grad);
/** Whether `t` has no history: it requires no gradient, or collects its own. */
TN_API bool tn_is_leaf(tn_tensor *t);
/** The name of the op that made `t`; NULL for a leaf. */
TN_API const char *tn_grad_fn(tn_tensor *t);
/** A view of `t` with no history and no tangent. */
TN_API tn_tensor *tn_detach(tn_tensor *t);

/** The gradient that a leaf has collected, lent until it is replaced; NULL if there is none. */
TN_API tn_tensor *tn_grad(tn_tensor *t);
/** Replaces a leaf's gradient by a tensor of its shape and dtype, or by NULL. One that cannot be
 * written, such as a broadcast, is copied. */
TN_API tn_status tn_set_grad(tn_tensor *t, tn_tensor *grad);

/** Has a tensor that is not a leaf collect its gradient too: that of the value which it has now. */
TN_API tn_status tn_retain_grad(tn_tensor *t);

/** Sees a tensor's whole gradient, inside a scope. It returns a replacement of the same shape and
 * dtype, NULL to keep it, or an error to stop the pass. It must not write into `grad`. */
typedef tn_tensor *tn_hook_fn(tn_tensor *grad, void *context);
/** A counted handle to a hook that has been registered. */
typedef struct tn_hook tn_hook;

/** Has backward call `hook`, after those added before it, for as long as the history of `t` lives.
 * `release`, if given, is called on `context` at that end, on removal, or if this fails. */
TN_API tn_hook *tn_register_hook(tn_tensor *t, tn_hook_fn *hook, void *context,
                                 void (*release)(void *context));
/** Stops calling a hook. Releasing its handle alone does not. */
TN_API void tn_remove_hook(tn_hook *hook);

/** Stops this thread's ops from being recorded, until the innermost scope ends. */
TN_API void tn_no_grad(void);
/** Switches recording on or off, until the innermost scope ends or it is switched again. */
TN_API void tn_set_grad_enabled(bool enabled);
/** Whether this thread's ops are recorded. */
TN_API bool tn_is_grad_enabled(void);

/** Makes the first op of this thread that gives a NaN from inputs without one fail, forward or
 * backward, until the innermost scope ends or it is switched again. It is slow. */
TN_API void tn_set_detect_anomaly(bool enabled);
/** Whether that is on. */
TN_API bool tn_is_anomaly_enabled(void);

/** Adds the gradient of a real loss of one element to every leaf that it depends on, and frees what
 * the graph had saved. If a derivative fails, no gradient changes. */
TN_API tn_status tn_backward(tn_tensor *loss);

typedef struct {
    tn_tensors seeds;  /**< the upstream gradient of each output; none, or NULL, stands for 1 */
    bool retain_graph; /**< keep what the graph saved, for another pass */
    bool create_graph; /**< record the pass itself, for higher derivatives; keeps the graph */
    bool allow_unused; /**< tn_autograd_grad: give NULL for an input that no output depends on */
} tn_backward_options;
#define TN_BACKWARD(...) TN_OPTIONS(tn_backward_options, .retain_graph = false, __VA_ARGS__)

/** tn_backward from several outputs of any shape. */
TN_API tn_status tn_autograd_backward(tn_tensors outputs, const tn_backward_options *options);
/** The gradients of `outputs` by each of `inputs`, as results in `grads`. No leaf changes. A
 * gradient may be a read-only broadcast, or a view of a seed: copy it before writing. */
TN_API tn_status tn_autograd_grad(tn_tensors outputs, tn_tensors inputs, tn_tensor **grads,
                                  const tn_backward_options *options);

/** Gives `t` a tangent of its shape, dtype and device, which every op propagates; NULL removes it.
 * A view with no history is detached from its base by this. */
TN_API tn_status tn_set_tangent(tn_tensor *t, tn_tensor *tangent);
/** The tangent of `t`, lent until it is replaced; NULL if there is none. */
TN_API tn_tensor *tn_tangent(tn_tensor *t);
/** Whether `t` carries a tangent. */
TN_API bool tn_has_tangent(tn_tensor *t);
/** A view of `t` with its history and without its tangent. */
TN_API tn_tensor *tn_detach_tangent(tn_tensor *t);

#endif
