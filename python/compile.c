/* Calls of a compiled function. tenon/_compile.py decides which one fits Python's state. */
#include "graph/function.h"
#include "graph/trace.h"
#include "optim/optimizer.h"
#include "transforms.h"

/* Lent by the call in progress. The library thus holds no Python object, and so no cycle. */
static _Thread_local PyObject *current_body;

static tn_list *call_current_body(tn_tensors inputs, void *Py_UNUSED(context)) {
    return tn_py_call_body(inputs, current_body);
}

tn_function *tn_py_compile(void) {
    return tn_compile(tn_function_new(call_current_body, NULL, NULL));
}

static tn_list *as_inputs(PyObject *leaves) {
    tn_list *inputs = tn_list_new((int)PyList_GET_SIZE(leaves), 0);
    for (int i = 0; inputs && i < inputs->count; i++) {
        PyObject *leaf = PyList_GET_ITEM(leaves, i);
        if (tn_list_set(inputs, i,
                        tn_py_is_tensor(leaf) ? tn_py_unwrap(leaf)
                                              : tn_scalar(PyFloat_AsDouble(leaf), TN_F64)))
            return NULL;
    }
    return inputs;
}

PyObject *tn_py_call_compiled(tn_function *compiled, PyObject *leaves, PyObject *body) {
    PyObject *outer_body = current_body;
    current_body = body;
    tn_scope_begin();
    tn_list *inputs = as_inputs(leaves);
    PyThreadState *paused = PyEval_SaveThread();
    tn_list *results = inputs ? tn_invoke_all(compiled, tn_list_all(inputs)) : NULL;
    current_body = outer_body;
    return tn_py_finish_list(paused, results);
}

PyObject *tn_py_shapes(PyObject *leaves) {
    Py_ssize_t count = PyList_GET_SIZE(leaves), numbers = 0;
    PyObject *const *items = PySequence_Fast_ITEMS(leaves);
    for (Py_ssize_t i = 0; i < count; i++)
        numbers += tn_py_is_tensor(items[i]) ? 1 + tn_py_unwrap(items[i])->rank : 0;
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, numbers * (Py_ssize_t)sizeof(int64_t));
    int64_t *next = bytes ? (int64_t *)PyBytes_AS_STRING(bytes) : NULL;
    for (Py_ssize_t i = 0; next && i < count; i++) {
        if (!tn_py_is_tensor(items[i]))
            continue;
        const tn_tensor *t = tn_py_unwrap(items[i]);
        *next++ = t->rank;
        for (int axis = 0; axis < t->rank; axis++)
            *next++ = t->shape[axis];
    }
    return bytes;
}

PyObject *tn_py_compile_stats(tn_function *compiled) {
    tn_compile_info info;
    if (tn_compile_stats(compiled, &info))
        return tn_py_raise();
    return Py_BuildValue("ziiin", info.why_eager, info.plans, info.launches_recorded, info.launches,
                         (Py_ssize_t)info.work_bytes);
}

void tn_py_forbid_replay(void) {
    if (tn_this_thread.trace)
        tn_this_thread.trace->unrepeatable =
            "it depends on Python's state in a way that no plan can";
}

tn_status tn_py_feed_option(tn_optimizer *optimizer, int group, const char *name,
                            tn_tensor *value) {
    for (int place = 0; place < optimizer->method->option_count; place++)
        if (strcmp(optimizer->method->options[place].name, name) == 0)
            return tn_set_value(optimizer->groups[group].options[place], value);
    return tn_fail(TN_ERROR_NAME_NOT_FOUND, "compile", "the optimizer has no \"%s\"", name);
}
