/* Python's callables as the library's functions and hooks. The library runs without the GIL, so
 * each callback takes it, and turns an exception into an error that is raised again as itself. */
#include "autograd/hook.h"
#include "graph/function.h"
#include "graph/level.h"
#include "transforms.h"

static PyObject *wrap_all(tn_tensors tensors) {
    PyObject *tuple = PyTuple_New(tensors.count);
    for (int i = 0; tuple && i < tensors.count; i++) {
        PyObject *item = tn_py_wrap(tn_retain(tensors.values[i]));
        if (item)
            PyTuple_SET_ITEM(tuple, i, item);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* A reference of the scope's to the tensor in a callback's result. NULL with an exception set. */
static tn_tensor *unwrap_result(PyObject *result) {
    if (tn_py_is_tensor(result))
        return tn_result(tn_retain(tn_py_unwrap(result)));
    PyErr_Format(PyExc_TypeError, "a callback must give a tensor, not %.100s",
                 Py_TYPE(result)->tp_name);
    return NULL;
}

/* NULL with an exception set, or after raising. */
static tn_list *unwrap_results(PyObject *results) {
    PyObject *outputs, *aux;
    if (!PyArg_ParseTuple(results, "O!O!", &PyList_Type, &outputs, &PyList_Type, &aux))
        return NULL;
    int count = (int)PyList_GET_SIZE(outputs);
    tn_list *list = tn_list_new(count, (int)PyList_GET_SIZE(aux));
    for (int i = 0; list && i < list->count; i++) {
        tn_tensor *t = unwrap_result(i < count ? PyList_GET_ITEM(outputs, i)
                                               : PyList_GET_ITEM(aux, i - count));
        if (!t || tn_list_set(list, i, t))
            return NULL;
    }
    return list;
}

tn_list *tn_py_call_body(tn_tensors inputs, void *body) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *arguments = wrap_all(inputs);
    PyObject *results = arguments ? PyObject_CallOneArg(body, arguments) : NULL;
    tn_list *list = results ? unwrap_results(results) : NULL;
    if (PyErr_Occurred())
        tn_py_catch("callback");
    Py_XDECREF(results);
    Py_XDECREF(arguments);
    PyGILState_Release(state);
    return list;
}

tn_function *tn_py_function(PyObject *body) {
    return tn_function_new(tn_py_call_body, Py_NewRef(body), tn_py_release_object);
}

PyObject *tn_py_finish_list(PyThreadState *paused, tn_list *list) {
    tn_retain(list);
    tn_status status = tn_scope_end();
    tn_py_resume(paused);
    PyObject *tuple = status || !list ? tn_py_raise() : wrap_all(tn_list_all(list));
    tn_release(list);
    return tuple;
}

tn_list *tn_py_run_kernel(const tn_kernel *kernel, tn_tensors inputs, tn_tensors like) {
    tn_tensor *outputs[TN_MAX_KERNEL_OUTPUTS];
    return tn_run_kernel(kernel, inputs, like, outputs)
               ? NULL
               : tn_list_of((tn_tensors){outputs, like.count});
}

PyObject *tn_py_vjp(PyObject *f, tn_tensors primals) {
    tn_py_handle *pullback = PyObject_New(tn_py_handle, Py_TYPE(f));
    if (!pullback)
        return NULL;
    tn_function *made = NULL;
    tn_scope_begin();
    tn_list *results = tn_func_vjp(((tn_py_handle *)f)->handle, primals, &made, NULL);
    pullback->handle = tn_retain(made);
    return Py_BuildValue("NN", tn_py_finish_list(NULL, results), pullback);
}

bool tn_py_is_mapped(tn_tensor *t) {
    t = tn_current("vmap", t);
    return t && t->level == tn_this_thread.level;
}

static tn_tensor *call_hook(tn_tensor *grad, void *hook) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_INCREF(hook); /* it may remove itself */
    PyObject *argument = tn_py_wrap(tn_retain(grad));
    PyObject *result = argument ? PyObject_CallOneArg(hook, argument) : NULL;
    tn_tensor *replacement = result && result != Py_None ? unwrap_result(result) : NULL;
    if (PyErr_Occurred() && tn_py_catch("hook"))
        replacement = tn_failure();
    Py_XDECREF(result);
    Py_XDECREF(argument);
    Py_DECREF(hook);
    PyGILState_Release(state);
    return replacement;
}

tn_hook *tn_py_register_hook(PyObject *tensor, PyObject *hook) {
    tn_py_tensor *self = (tn_py_tensor *)tensor;
    self->has_hooks = true;
    if (!PyObject_GC_IsTracked(tensor))
        PyObject_GC_Track(tensor);
    return tn_register_hook(self->tensor, call_hook, Py_NewRef(hook), tn_py_release_object);
}

typedef struct {
    visitproc visit;
    void *arg;
} visitor;

static int visit_hook(tn_hook_fn *hook, void *context, void *state) {
    const visitor *v = state;
    return hook == call_hook ? v->visit(context, v->arg) : 0;
}

int tn_py_visit_hooks(const tn_tensor *t, visitproc visit, void *arg) {
    return tn_visit_own_hooks(t, visit_hook, &(visitor){visit, arg});
}
