/* Python's scalars as plain numbers, and back. */
#include "binding.h"

PyTypeObject *tn_py_float_input_type;

tn_dtype tn_py_scalar_dtype(PyObject *object) {
    if (PyLong_Check(object))
        return PyBool_Check(object) ? TN_BOOL : TN_I64;
    if (PyFloat_Check(object) || tn_py_is_float_input(object))
        return tn_get_default_dtype();
    return PyComplex_Check(object) ? tn_complex_dtype(tn_get_default_dtype()) : TN_PY_NO_DTYPE;
}

static int read_large_integer(PyObject *integer, tn_dtype dtype, tn_number *number) {
    *number = tn_uint(PyLong_AsUnsignedLongLong(integer));
    if (!PyErr_Occurred())
        return 0;
    PyErr_Clear();
    if (tn_isdtype(dtype, TN_KIND_INTEGER)) {
        TN_PY_FAIL(TN_ERROR_OVERFLOW, "scalar", "%s cannot hold an integer of more than 64 bits",
                   tn_py_dtype_name(dtype));
        return -1;
    }
    *number = tn_float(PyLong_AsDouble(integer));
    /* If the dtype turns out to be int64, it must not seem to fit. */
    if (dtype == TN_PY_NO_DTYPE && number->real == (double)INT64_MIN)
        number->real = nextafter(number->real, -INFINITY);
    return PyErr_Occurred() ? -1 : 0;
}

int tn_py_as_number(PyObject *scalar, tn_dtype dtype, tn_number *number) {
    if (PyFloat_CheckExact(scalar)) {
        *number = (tn_number){.kind = TN_NUMBER_FLOAT, .real = PyFloat_AS_DOUBLE(scalar)};
        return 0;
    }
    if (PyLong_Check(scalar)) {
        int overflow;
        *number = tn_int(PyLong_AsLongLongAndOverflow(scalar, &overflow));
        return overflow ? read_large_integer(scalar, dtype, number) : 0;
    }
    if (tn_py_is_float_input(scalar)) {
        *number = tn_float(PyFloat_AsDouble(scalar));
        return PyErr_Occurred() ? -1 : 0;
    }
    *number = PyFloat_Check(scalar) ? tn_float(PyFloat_AS_DOUBLE(scalar))
                                    : tn_complex_number(PyComplex_RealAsDouble(scalar),
                                                        PyComplex_ImagAsDouble(scalar));
    return 0;
}

PyObject *tn_py_number(tn_number number, tn_dtype dtype) {
    switch (number.kind) {
    case TN_NUMBER_INT:
        return dtype == TN_BOOL ? PyBool_FromLong(number.i != 0) : PyLong_FromLongLong(number.i);
    case TN_NUMBER_UINT:
        return PyLong_FromUnsignedLongLong(number.u);
    case TN_NUMBER_FLOAT:
        return PyFloat_FromDouble(number.real);
    default:
        return PyComplex_FromDoubles(number.real, number.imag);
    }
}

PyObject *tn_py_int_tuple(tn_ints ints) {
    PyObject *tuple = PyTuple_New(ints.count);
    for (int i = 0; tuple && i < ints.count; i++) {
        PyObject *item = PyLong_FromLongLong(ints.values[i]);
        if (item)
            PyTuple_SET_ITEM(tuple, i, item);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}
