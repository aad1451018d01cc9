/* Python's functions as the library's, for the transforms, autograd and the compiler. The rows of
 * bindings.def call these, with the GIL. */
#ifndef TN_PYTHON_TRANSFORMS_H
#define TN_PYTHON_TRANSFORMS_H

#include "call.h"

/* tree.c: nested dictionaries, lists and tuples. tenon/_tree.py describes a structure. */

/* (leaves, structure). The leaves are the Tensors. `for_compile` adds the floats, and leaves out
 * Parameters and other subclasses, which a function could tell from their stand-ins. */
PyObject *tn_py_flatten(PyObject *tree, bool for_compile);
PyObject *tn_py_unflatten(PyObject *structure, PyObject *leaves);

/* callback.c */

/* A function of the scope's. `body` maps a tuple of Tensors to two sequences: outputs and aux. */
tn_function *tn_py_function(PyObject *body);
/* Such a call of `body`, from a thread that need not have the GIL. */
tn_list *tn_py_call_body(tn_tensors inputs, void *body);
/* Ends the scope, takes the GIL back, and gives all of `list` as a tuple. */
PyObject *tn_py_finish_list(PyThreadState *paused, tn_list *list);
/* The tuple for an expression that gives a list, and runs in a scope without the GIL. */
#define TN_PY_LIST(expression)                             \
    (call->paused = PyEval_SaveThread(), tn_scope_begin(), \
     tn_py_finish_list(call->paused, expression))

/* The outputs of tn_run_kernel, or NULL after an error. */
tn_list *tn_py_run_kernel(const tn_kernel *kernel, tn_tensors inputs, tn_tensors like);

/* The results of tn_func_vjp, and then the pullback as an object of the same class as `f`. */
PyObject *tn_py_vjp(PyObject *f, tn_tensors primals);
/* Whether `t` differs between the entries of the vmap that is running innermost. */
bool tn_py_is_mapped(tn_tensor *t);

tn_hook *tn_py_register_hook(PyObject *tensor, PyObject *hook);
/* Shows the cycle collector the hooks that `t` alone keeps alive. */
int tn_py_visit_hooks(const tn_tensor *t, visitproc visit, void *arg);

/* compile.c */

/* A compiled function of the scope's, whose body is given anew with each call. */
tn_function *tn_py_compile(void);
/* Calls one on Tensors and floats. `body` runs unless a plan does. */
PyObject *tn_py_call_compiled(tn_function *compiled, PyObject *leaves, PyObject *body);
/* The shapes of the Tensors in a list, as bytes to compare. */
PyObject *tn_py_shapes(PyObject *leaves);
/* tn_compile_info, from why_eager on. */
PyObject *tn_py_compile_stats(tn_function *compiled);
/* Has the recording in progress stand for this call alone. */
void tn_py_forbid_replay(void);
/* Records a write of `value` into the tensor from which steps read an optimizer's option. */
tn_status tn_py_feed_option(tn_optimizer *optimizer, int group, const char *name, tn_tensor *value);

/* guard.c: tenon/_watch.py describes a guard. */

/* Whether the two are one object, or equal values that nothing can change or tell apart. */
bool tn_py_same(PyObject *a, PyObject *b);
PyObject *tn_py_guards_hold(PyObject *guards);

#endif
