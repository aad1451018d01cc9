/* Modules: layers and models that own named parameters, under PyTorch's names. A constructor
 * returns NULL after raising, and every function takes NULL as an error, so a nested construction
 * needs one check. Threads may call one module at once; changing it needs the caller's lock. */
#ifndef TENON_MODULE_H
#define TENON_MODULE_H

#include <tenon/io.h>

/** A counted handle: a forward function, with named parameters, buffers and child modules. */
typedef struct tn_module tn_module;

/** A borrowed list of modules, passed by value. */
typedef struct {
    tn_module *const *values;
    int count;
} tn_modules;

/** A list written in place. GCC and Clang make its entries from left to right, so a seed gives the
 * same weights under both. */
#define TN_MODULES(...)                              \
    ((tn_modules){(tn_module *const[]){__VA_ARGS__}, \
                  (int)(sizeof((tn_module *[]){__VA_ARGS__}) / sizeof(tn_module *))})

/** The module's result for `x`. It runs in a scope of its own, which frees its temporaries. */
TN_API tn_tensor *tn_forward(tn_module *module, tn_tensor *x);
/** Puts a module and all below it in training mode, in which a new one starts. */
TN_API tn_status tn_train(tn_module *module);
/** Puts a module and all below it in evaluation mode, in which dropout does nothing and batch
 * normalization uses its running statistics. */
TN_API tn_status tn_eval(tn_module *module);
/** Whether the module is in training mode. */
TN_API bool tn_is_training(const tn_module *module);

/** The parameters of a module and all below it, with tied weights once. The list is lent for as
 * long as the module lives and its parameters stay the same tensors. */
TN_API tn_tensors tn_parameters(tn_module *module);
/** Those parameters in a new dictionary, under names such as "0.weight". */
TN_API tn_dict *tn_named_parameters(const tn_module *module);
/** A new dictionary of detached views of the parameters and buffers, for tn_save. A tied weight is
 * there under each of its names. */
TN_API tn_dict *tn_state_dict(const tn_module *module);
/** Copies values into the parameters and buffers, converting their dtype and device. One that is a
 * meta tensor gets memory on its value's device. A tied weight needs only one of its names. The
 * error lists the names that are missing, unexpected or misshapen, and then nothing has changed. */
TN_API tn_status tn_load_state_dict(tn_module *module, const tn_dict *state);
/** tn_load_state_dict with no copy: each tensor takes the memory, dtype and device of its value. */
TN_API tn_status tn_assign_state_dict(tn_module *module, const tn_dict *state);
/** tn_load_state_dict into any named tensors. Unless `strict`, names on one side alone are skipped.
 */
TN_API tn_status tn_load_state_into(const tn_dict *targets, const tn_dict *state, bool strict);
/** tn_assign_state_dict likewise. */
TN_API tn_status tn_assign_state_to(const tn_dict *targets, const tn_dict *state, bool strict);

/** Moves the parameters, their gradients and the buffers of a module and all below it. They stay
 * the same tensors, so ties, optimizers and compiled steps follow; views of them, and pointers from
 * tn_data, do not. After an error nothing has changed. */
TN_API tn_status tn_module_to(tn_module *module, tn_device device);
/** tn_module_to, in which meta tensors become zeros. */
TN_API tn_status tn_module_to_empty(tn_module *module, tn_device device);
/** Likewise converts those that are real floats to another such dtype. */
TN_API tn_status tn_module_astype(tn_module *module, tn_dtype dtype);

/** Has every parameter of a module and all below it collect a gradient, or freezes it. */
TN_API tn_status tn_module_requires_grad(tn_module *module, bool requires_grad);
/** Drops the gradient of each of those parameters. */
TN_API tn_status tn_module_zero_grad(tn_module *module);
/** Calls `function` on every module below this one, and then on this, until a call fails. */
TN_API tn_status tn_module_apply(tn_module *module,
                                 tn_status (*function)(tn_module *module, void *context),
                                 void *context);
/** A module with the same structure, ties and modes, and copies of the tensors without their
 * gradients. Each module in it shares the context of its original. */
TN_API tn_module *tn_module_clone(tn_module *module);

/** A table of the parameters' names, shapes, counts, dtypes and devices, with their totals, for the
 * caller to `free`. NULL after an error. */
TN_API char *tn_module_summary(const tn_module *module);
/** That table for any named tensors. */
TN_API char *tn_summarize(const tn_dict *parameters);

/* Modules of your own. */

/** What a module computes. It runs inside a scope, on an `x` that is neither NULL nor an error. */
typedef tn_tensor *tn_forward_fn(tn_module *self, tn_tensor *x);

/** A module with nothing in it yet. `forward` is NULL in one that only holds others. `release`, if
 * given, is called on `context` once: when the module and its clones are gone, or this call fails.
 */
TN_API tn_module *tn_module_new(tn_forward_fn *forward, void *context, void (*release)(void *));
/** The context that the module was made with. */
TN_API void *tn_module_context(const tn_module *module);
/** Makes a leaf require a gradient, and adds it or replaces the parameter of that name. A name is
 * not empty and has no dot. Giving one tensor to two modules ties their weights. */
TN_API tn_status tn_module_set_parameter(tn_module *module, const char *name, tn_tensor *t);
/** Likewise for a buffer: a tensor that is saved with the module, but not trained. */
TN_API tn_status tn_module_set_buffer(tn_module *module, const char *name, tn_tensor *t);
/** Likewise for a buffer that moves with the module, but is not in its state dictionary. */
TN_API tn_status tn_module_set_unsaved_buffer(tn_module *module, const char *name, tn_tensor *t);
/** Likewise for a child, which must not contain `module`. */
TN_API tn_status tn_module_set_child(tn_module *module, const char *name, tn_module *child);
/** The parameter or buffer at a path such as "weight" or "0.bias", lent until it is replaced. NULL,
 * and an error, if there is none. */
TN_API tn_tensor *tn_module_tensor(const tn_module *module, const char *path);
/** Likewise the module at a path such as "encoder" or "blocks.2". */
TN_API tn_module *tn_module_child(const tn_module *module, const char *path);

#endif
