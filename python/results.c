/* From a binding's C value to a Python object. Each function here ends what tn_py_begin began. */
#include "call.h"

/* Returns whether the expression failed, which is then raised. */
static bool failed(tn_py_call *call) {
    tn_status status = call->binding->flags & TN_PY_SCOPED ? tn_scope_end() : TN_OK;
    tn_py_resume(call->paused);
    if (status)
        tn_py_raise();
    return status != TN_OK;
}

/* The same, keeping `handle` for the caller unless it failed. */
static bool failed_with(tn_py_call *call, void *handle) {
    tn_claim(handle);
    bool failure = failed(call);
    if (failure)
        tn_release(handle);
    return failure;
}

static PyObject *wrap_or_none(tn_tensor *owned) {
    return owned ? tn_py_wrap(owned) : Py_NewRef(Py_None);
}

PyObject *tn_py_return_tensor(tn_py_call *call, tn_tensor *result) {
    if (call->binding->flags & TN_PY_SCOPED)
        return failed_with(call, result) ? NULL : wrap_or_none(result);
    tn_py_resume(call->paused);
    return tn_py_result(result);
}

PyObject *tn_py_return_none(tn_py_call *call) {
    return failed(call) ? NULL : Py_NewRef(Py_None);
}

PyObject *tn_py_return_self(tn_py_call *call) {
    return failed(call) ? NULL : Py_NewRef(call->values[0].object);
}

tn_tensor **tn_py_outputs(tn_py_call *call, int64_t count) {
    count = Py_MAX(count, 0);
    call->output_count = (int)count;
    if (count <= (int64_t)Py_ARRAY_LENGTH(call->few_outputs))
        return call->outputs = memset(call->few_outputs, 0, sizeof call->few_outputs);
    call->outputs = count > INT_MAX ? NULL : PyMem_Calloc((size_t)count, sizeof(void *));
    if (!call->outputs)
        PyErr_NoMemory();
    return call->outputs;
}

/* Consumes a reference to each tensor. */
static PyObject *wrap_all(tn_tensor **tensors, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; i < count; i++) {
        PyObject *item = tuple ? wrap_or_none(tensors[i]) : (tn_release(tensors[i]), NULL);
        if (item)
            PyTuple_SET_ITEM(tuple, i, item);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* tuple.__new__(type, items), since a named tuple's own constructor is written in Python. */
static PyObject *as_record(const tn_py_record *record, PyObject *items) {
    PyObject *arguments = PyTuple_Pack(1, items);
    if (arguments)
        Py_SETREF(arguments, PyTuple_Type.tp_new((PyTypeObject *)record->type, arguments, NULL));
    return arguments;
}

PyObject *tn_py_return_outputs(tn_py_call *call, tn_status status, const tn_py_record *record) {
    if (status)
        call->output_count = 0;
    status = tn_scope_end_with_tensors(call->outputs, call->output_count);
    for (int i = call->output_count - 1; i >= 0; i--)
        tn_claim(call->outputs[i]);
    tn_py_resume(call->paused);
    PyObject *tuple = status ? tn_py_raise() : wrap_all(call->outputs, call->output_count);
    if (call->outputs != call->few_outputs)
        PyMem_Free(call->outputs);
    if (tuple && record)
        Py_SETREF(tuple, as_record(record, tuple));
    return tuple;
}

PyObject *tn_py_return_bool(tn_py_call *call, bool result) {
    return failed(call) ? NULL : PyBool_FromLong(result);
}

PyObject *tn_py_return_int(tn_py_call *call, int64_t result) {
    return failed(call) ? NULL : PyLong_FromLongLong(result);
}

PyObject *tn_py_return_float(tn_py_call *call, double result) {
    return failed(call) ? NULL : PyFloat_FromDouble(result);
}

PyObject *tn_py_return_ints(tn_py_call *call, tn_ints result) {
    return failed(call) ? NULL : tn_py_int_tuple(result);
}

PyObject *tn_py_return_dtype(tn_py_call *call, tn_dtype result) {
    return failed(call) ? NULL : Py_NewRef(tn_py_dtype(result));
}

PyObject *tn_py_return_text(tn_py_call *call, const char *result) {
    if (failed(call))
        return NULL;
    return result ? PyUnicode_FromString(result) : Py_NewRef(Py_None);
}

PyObject *tn_py_return_new_text(tn_py_call *call, char *result) {
    PyObject *text = tn_py_return_text(call, result);
    free(result);
    return text;
}

/* Consumes the reference to `item`, and to `dict` if that fails. */
static PyObject *with_entry(PyObject *dict, const char *name, PyObject *item) {
    if (!item || PyDict_SetItemString(dict, name, item))
        Py_CLEAR(dict);
    Py_XDECREF(item);
    return dict;
}

/* The tensors and the metadata, as two dictionaries. */
PyObject *tn_py_return_dict(tn_py_call *call, tn_dict *result) {
    if (failed_with(call, result))
        return NULL;
    tn_tensors values = tn_dict_values(result);
    PyObject *tensors = PyDict_New();
    for (int i = 0; tensors && i < values.count; i++)
        tensors =
            with_entry(tensors, tn_dict_name(result, i), tn_py_wrap(tn_retain(values.values[i])));
    PyObject *metadata = tensors ? PyDict_New() : NULL;
    const char *key;
    for (int i = 0; metadata && (key = tn_dict_metadata_key(result, i)); i++)
        metadata = with_entry(metadata, key, PyUnicode_FromString(tn_dict_metadata(result, key)));
    tn_release(result);
    return Py_BuildValue("NN", tensors, metadata);
}

PyObject *tn_py_return_handle(tn_py_call *call, void *result, const tn_py_class *kind) {
    if (failed_with(call, result))
        return NULL;
    tn_py_handle *object = PyObject_New(tn_py_handle, kind->type);
    if (object)
        object->handle = result;
    else
        tn_release(result);
    return (PyObject *)object;
}
