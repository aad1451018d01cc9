/* The dtype that mixed operands meet in: the Array API standard's rules, of which C has the part
 * for two dtypes, and Python's scalars. */
#include "binding.h"

int tn_py_kind_rank(tn_dtype dtype) {
    return tn_isdtype(dtype, TN_KIND_COMPLEX) ? 3
           : tn_isdtype(dtype, TN_KIND_FLOAT) ? 2
                                              : tn_isdtype(dtype, TN_KIND_INTEGER);
}

int tn_py_promote(const char *op, tn_py_promotion *promotion, PyObject *operand) {
    tn_dtype dtype = tn_py_scalar_dtype(operand);
    if (dtype != TN_PY_NO_DTYPE) {
        if (tn_py_kind_rank(dtype) >= tn_py_kind_rank(promotion->scalar))
            promotion->scalar = dtype;
        return 0;
    }
    dtype = tn_py_is_tensor(operand) ? tn_py_unwrap(operand)->dtype : tn_py_as_dtype(operand);
    tn_dtype before = promotion->dtype == TN_PY_NO_DTYPE ? dtype : promotion->dtype;
    if (dtype == TN_PY_NO_DTYPE) {
        PyErr_Format(PyExc_TypeError, "%s: expected a tensor, a dtype or a number, not %.100s", op,
                     Py_TYPE(operand)->tp_name);
        return -1;
    }
    if (tn_promote_types(before, dtype, &promotion->dtype) == TN_OK)
        return 0;
    tn_clear_error();
    TN_PY_FAIL(TN_ERROR_DTYPE_MISMATCH, op, "no dtype holds both %s and %s; convert with astype",
               tn_py_dtype_name(before), tn_py_dtype_name(dtype));
    return -1;
}

tn_dtype tn_py_promoted(tn_py_promotion promotion) {
    tn_dtype dtype = promotion.dtype, scalar = promotion.scalar;
    if (dtype == TN_PY_NO_DTYPE)
        return scalar;
    if (tn_py_kind_rank(scalar) <= tn_py_kind_rank(dtype))
        return dtype;
    return tn_isdtype(dtype, TN_KIND_FLOAT) ? tn_complex_dtype(dtype) : scalar;
}

static PyObject *cast_tensor(tn_tensor *t, tn_dtype dtype) {
    PyThreadState *paused = tn_py_pause(t->count);
    tn_tensor *result = tn_astype(t, dtype);
    tn_py_resume(paused);
    return tn_py_result(result);
}

PyObject *tn_py_cast(const char *op, PyObject *operand, tn_dtype dtype) {
    if (!PyFloat_CheckExact(operand) && tn_py_is_tensor(operand))
        return cast_tensor(tn_py_unwrap(operand), dtype);
    if (tn_py_is_float_input(operand)) {
        PyObject *input = PyObject_CallMethod(operand, "_operand", NULL);
        if (input)
            Py_SETREF(input, tn_py_cast(op, input, dtype));
        return input;
    }
    tn_number number;
    if (tn_py_as_number(operand, dtype, &number))
        return NULL;
    tn_tensor *t = tn_tensor_alloc(op, TN_NO_AXES, dtype, NULL);
    if (t && tn_store_number(op, t->storage->data, dtype, number) == TN_OK)
        return tn_py_wrap(t);
    tn_release(t);
    return tn_py_raise();
}

/* Replaces an item of a list by `item`, unless that is NULL. */
static int replace(PyObject *list, Py_ssize_t i, PyObject *item) {
    return item ? PyList_SetItem(list, i, item) : -1;
}

static bool are_tensors_of_one_dtype(PyObject *tuple) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++)
        if (!tn_py_is_tensor(PyTuple_GET_ITEM(tuple, i)) ||
            tn_py_unwrap(PyTuple_GET_ITEM(tuple, i))->dtype !=
                tn_py_unwrap(PyTuple_GET_ITEM(tuple, 0))->dtype)
            return false;
    return true;
}

PyObject *tn_py_promote_all(const char *op, PyObject *iterable) {
    PyObject *given = PySequence_Tuple(iterable);
    if (!given || are_tensors_of_one_dtype(given))
        return given;
    PyObject *list = PySequence_List(given);
    Py_DECREF(given);
    tn_py_promotion promotion = TN_PY_NO_OPERANDS;
    int status = list ? 0 : -1;
    for (Py_ssize_t i = 0; status == 0 && i < PyList_GET_SIZE(list); i++) {
        PyObject *item = PyList_GET_ITEM(list, i);
        if (PyObject_CheckBuffer(item) || tn_py_scalar_dtype(item) == TN_PY_NO_DTYPE)
            status = replace(list, i, tn_py_asarray(item, TN_PY_NO_DTYPE, TN_COPY_IF_NEEDED));
        status = status ? status : tn_py_promote(op, &promotion, PyList_GET_ITEM(list, i));
    }
    for (Py_ssize_t i = 0; status == 0 && i < PyList_GET_SIZE(list); i++)
        status =
            replace(list, i, tn_py_cast(op, PyList_GET_ITEM(list, i), tn_py_promoted(promotion)));
    PyObject *tuple = status ? NULL : PyList_AsTuple(list);
    Py_XDECREF(list);
    return tuple;
}
