/* Checks, before each replay, that the Python state which a recording read is as it was. */
#include "transforms.h"

typedef enum { ENTRY, CELL, LIST, DICT, INSTANCE, PROBE } guard_kind;
enum { KIND, SUBJECT, DETAIL, EXPECTED }; /* the places in a guard */

static bool same_items(PyObject *const *items, Py_ssize_t count, PyObject *expected) {
    if (count != PyTuple_GET_SIZE(expected))
        return false;
    for (Py_ssize_t i = 0; i < count; i++)
        if (!tn_py_same(items[i], PyTuple_GET_ITEM(expected, i)))
            return false;
    return true;
}

/* Bit for bit, so that NaN is itself and -0.0 is not 0.0. */
static bool same_bits(double a, double b) {
    union {
        double value;
        uint64_t bits;
    } x = {a}, y = {b};
    return x.bits == y.bits;
}

static bool is_numpy_integer(PyObject *object) {
    const char *name = Py_TYPE(object)->tp_name;
    return strncmp(name, "numpy.int", 9) == 0 || strncmp(name, "numpy.uint", 10) == 0;
}

bool tn_py_same(PyObject *a, PyObject *b) {
    if (a == b)
        return true;
    if (Py_TYPE(a) != Py_TYPE(b))
        return false;
    if (PyTuple_CheckExact(a))
        return same_items(PySequence_Fast_ITEMS(a), PyTuple_GET_SIZE(a), b);
    if (PyFloat_CheckExact(a))
        return same_bits(PyFloat_AS_DOUBLE(a), PyFloat_AS_DOUBLE(b));
    if (PyComplex_CheckExact(a))
        return same_bits(PyComplex_RealAsDouble(a), PyComplex_RealAsDouble(b)) &&
               same_bits(PyComplex_ImagAsDouble(a), PyComplex_ImagAsDouble(b));
    if (PyMethod_Check(a))
        return PyMethod_GET_SELF(a) == PyMethod_GET_SELF(b) &&
               PyMethod_GET_FUNCTION(a) == PyMethod_GET_FUNCTION(b);
    if (PySlice_Check(a)) {
        const PySliceObject *x = (PySliceObject *)a, *y = (PySliceObject *)b;
        return tn_py_same(x->start, y->start) && tn_py_same(x->stop, y->stop) &&
               tn_py_same(x->step, y->step);
    }
    return (PyLong_CheckExact(a) || PyUnicode_CheckExact(a) || PyBytes_CheckExact(a) ||
            is_numpy_integer(a)) &&
           PyObject_RichCompareBool(a, b, Py_EQ) == 1;
}

/* `expected` is a tuple of the value, or an empty one if there was none. */
static bool same_or_absent(PyObject *value, PyObject *expected) {
    return same_items(&value, value != NULL, expected);
}

/* `values` may be NULL. */
static bool same_entries(PyObject *dict, PyObject *keys, PyObject *values) {
    if (PyDict_GET_SIZE(dict) != PyTuple_GET_SIZE(keys))
        return false;
    PyObject *key, *value;
    for (Py_ssize_t place = 0, i = 0; PyDict_Next(dict, &place, &key, &value); i++)
        if (!tn_py_same(key, PyTuple_GET_ITEM(keys, i)) ||
            (values && !tn_py_same(value, PyTuple_GET_ITEM(values, i))))
            return false;
    return true;
}

static bool same_instance(PyObject *object, PyObject *type_and_dict, PyObject *keys) {
    PyObject *dict = PyObject_GenericGetDict(object, NULL);
    bool same = (PyObject *)Py_TYPE(object) == PyTuple_GET_ITEM(type_and_dict, 0) &&
                dict == PyTuple_GET_ITEM(type_and_dict, 1) && same_entries(dict, keys, NULL);
    Py_XDECREF(dict);
    return same;
}

static bool same_answer(PyObject *subject, PyObject *probe, PyObject *expected) {
    PyObject *answer = PyObject_CallOneArg(probe, subject);
    bool same = answer && tn_py_same(answer, expected);
    Py_XDECREF(answer);
    return same;
}

static bool holds(PyObject *guard) {
    PyObject *subject = PyTuple_GET_ITEM(guard, SUBJECT), *detail = PyTuple_GET_ITEM(guard, DETAIL),
             *expected = PyTuple_GET_ITEM(guard, EXPECTED);
    switch ((guard_kind)PyLong_AsLong(PyTuple_GET_ITEM(guard, KIND))) {
    case ENTRY:
        return same_or_absent(PyDict_GetItemWithError(subject, detail), expected);
    case CELL:
        return same_or_absent(PyCell_GET(subject), expected);
    case LIST:
        return same_items(PySequence_Fast_ITEMS(subject), PyList_GET_SIZE(subject), expected);
    case DICT:
        return same_entries(subject, detail, expected);
    case INSTANCE:
        return same_instance(subject, detail, expected);
    default:
        return same_answer(subject, detail, expected);
    }
}

PyObject *tn_py_guards_hold(PyObject *guards) {
    Py_ssize_t i = 0, count = PyTuple_GET_SIZE(guards);
    while (i < count && holds(PyTuple_GET_ITEM(guards, i)))
        i++;
    return PyErr_Occurred() ? NULL : PyBool_FromLong(i == count);
}
