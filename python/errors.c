/* Errors as exceptions, and exceptions as errors. */
#include "binding.h"

static PyObject *status_type, *axis_error, *linalg_error;

static PyObject *usual_type(tn_status code) {
    switch (code) {
    case TN_ERROR_DTYPE_MISMATCH:
    case TN_ERROR_UNEXPECTED_DTYPE:
    case TN_ERROR_UNSUPPORTED_DTYPE:
    case TN_ERROR_NULL_ARGUMENT:
        return PyExc_TypeError;
    case TN_ERROR_OVERFLOW:
        return PyExc_OverflowError;
    case TN_ERROR_AXIS_OUT_OF_RANGE:
        return axis_error;
    case TN_ERROR_BAD_MATRIX:
        return linalg_error;
    case TN_ERROR_INDEX_OUT_OF_RANGE:
        return PyExc_IndexError;
    case TN_ERROR_NAME_NOT_FOUND:
        return PyExc_KeyError;
    case TN_ERROR_IO:
        return PyExc_OSError;
    case TN_ERROR_OUT_OF_MEMORY:
        return PyExc_MemoryError;
    case TN_ERROR_META_TENSOR:
    case TN_ERROR_NO_DERIVATIVE:
    case TN_ERROR_CANNOT_SET_VARIABLE:
    case TN_ERROR_DEVICE_MISMATCH:
    case TN_ERROR_NO_COMPATIBLE_DEVICE:
    case TN_ERROR_BACKEND_MISSING:
    case TN_ERROR_BACKEND_FAILURE:
    case TN_ERROR_USER:
    case TN_ERROR_FOREIGN:
        return PyExc_RuntimeError;
    default:
        return PyExc_ValueError;
    }
}

/* A message that names a mend in C, "tn_astype", names it in Python, "tn.astype". */
static PyObject *message_of(const tn_error *error) {
    bool has_callers_words = error->code >= TN_ERROR_NAME_NOT_FOUND;
    PyObject *text = PyUnicode_DecodeFSDefault(error->message);
    if (text && !has_callers_words)
        Py_SETREF(text, PyObject_CallMethod(text, "replace", "ss", " tn_", " tn."));
    if (text && error->backtrace)
        Py_SETREF(text, PyUnicode_FromFormat("%U\n%s", text, error->backtrace));
    return text;
}

static int set_attribute(PyObject *object, const char *name, PyObject *owned) {
    int status = owned ? PyObject_SetAttrString(object, name, owned) : -1;
    Py_XDECREF(owned);
    return status;
}

static PyObject *make_exception(const tn_error *error, PyObject *type) {
    /* OSError chooses its own subclass from errno. */
    PyObject *exception = error->system_code ? PyObject_CallFunction(type, "iN", error->system_code,
                                                                     message_of(error))
                                             : PyObject_CallFunction(type, "N", message_of(error));
    if (exception &&
        (set_attribute(exception, "code", PyObject_CallFunction(status_type, "i", error->code)) ||
         set_attribute(exception, "op", Py_BuildValue("z", error->op))))
        Py_CLEAR(exception);
    return exception;
}

/* In this module every foreign error is an exception that tn_py_catch wrapped. */
PyObject *tn_py_raise_as(tn_tensor *owned, PyObject *type) {
    const tn_error *error = owned->error;
    tn_clear_error();
    PyObject *exception = error->foreign
                              ? Py_NewRef(error->foreign)
                              : make_exception(error, type ? type : usual_type(error->code));
    tn_release(owned);
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    return NULL;
}

PyObject *tn_py_raise(void) {
    return tn_py_raise_as(tn_claim(tn_failure()), NULL);
}

void tn_py_release_with_gil(void (*release)(void *), void *context) {
    if (!Py_IsInitialized())
        return;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    release(context);
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(state);
}

static void drop_object(void *object) {
    Py_DECREF(object);
}

void tn_py_release_object(void *object) {
    tn_py_release_with_gil(drop_object, object);
}

tn_status tn_py_catch(const char *op) {
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    if (traceback)
        PyException_SetTraceback(exception, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return tn_fail_foreign(op, Py_TYPE(exception)->tp_name, exception, tn_py_release_object);
}

int tn_py_init_errors(PyObject *module) {
    PyObject *status = PyImport_ImportModule("tenon._status");
    status_type = status ? PyObject_GetAttrString(status, "Status") : NULL;
    Py_XDECREF(status);
    PyObject *bases = status_type ? PyTuple_Pack(2, PyExc_ValueError, PyExc_IndexError) : NULL;
    if (!bases)
        return -1;
    axis_error =
        PyErr_NewExceptionWithDoc("tenon.AxisError", "The tensor has no such axis.", bases, NULL);
    Py_DECREF(bases);
    if (PyModule_AddObjectRef(module, "AxisError", axis_error))
        return -1;
    linalg_error = PyErr_NewExceptionWithDoc(
        "tenon.LinAlgError", "A matrix is singular, or otherwise unfit.", PyExc_ValueError, NULL);
    return PyModule_AddObjectRef(module, "LinAlgError", linalg_error);
}
