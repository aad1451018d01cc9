/* x[key] and x[key] = value: Python's index as the items of tenon/index.h. */
#include "binding.h"

/* Each axis of the tensor and each new one, and an ellipsis. */
#define MAX_ITEMS (2 * TN_MAX_RANK + 1)

typedef struct {
    int count;
    int64_t work;      /* of reading: none for a view */
    PyObject *tensors; /* NULL, or a list of those that were made for the items */
    tn_index_item items[MAX_ITEMS];
} parsed_key;

/* A bound beyond 64 bits is clamped, as it would be to the axis anyway. */
static inline int read_bound(PyObject *object, int64_t missing, int64_t *bound) {
    if (object == Py_None) {
        *bound = missing;
        return 0;
    }
    if (tn_py_read_small_int(object, bound))
        return 0;
    *bound = PyNumber_AsSsize_t(object, NULL);
    if (*bound == -1 && PyErr_Occurred())
        return -1;
    *bound = Py_MAX(*bound, -INT64_MAX);
    return 0;
}

static int read_slice(PyObject *object, tn_index_item *item) {
    PySliceObject *slice = (PySliceObject *)object;
    item->kind = TN_ITEM_SLICE;
    item->tensor = NULL;
    if (read_bound(slice->start, TN_NONE, &item->start) ||
        read_bound(slice->stop, TN_NONE, &item->stop))
        return -1;
    return read_bound(slice->step, 1, &item->step);
}

static int read_integer(PyObject *object, int64_t *index) {
    if (tn_py_read_small_int(object, index))
        return 0;
    *index = PyNumber_AsSsize_t(object, PyExc_IndexError);
    return *index == -1 && PyErr_Occurred() ? -1 : 0;
}

/* A list or a NumPy array as a Tensor, which `key` keeps. */
static PyObject *hold_array(PyObject *object, parsed_key *key) {
    PyObject *tensor = tn_py_as_indices(object);
    if (tensor && !key->tensors)
        key->tensors = PyList_New(0);
    bool held = tensor && key->tensors && PyList_Append(key->tensors, tensor) == 0;
    Py_XDECREF(tensor);
    return held ? tensor : NULL;
}

static int read_array(PyObject *object, parsed_key *key, tn_index_item *item) {
    PyObject *tensor = tn_py_is_tensor(object) ? object : hold_array(object, key);
    if (!tensor)
        return -1;
    *item = tn_tensor_item(tn_py_unwrap(tensor));
    key->work = Py_MAX(key->work, item->tensor->count + 1);
    return 0;
}

static int read_item(PyObject *object, parsed_key *key) {
    tn_index_item *item = &key->items[key->count++];
    int64_t index;
    if (tn_py_read_small_int(object, &index)) {
        *item = tn_integer_item(index);
        return 0;
    }
    if (PySlice_Check(object))
        return read_slice(object, item);
    if (object == Py_None || object == Py_Ellipsis) {
        *item = object == Py_None ? TN_NEW_AXIS : TN_ELLIPSIS;
        return 0;
    }
    if (PyBool_Check(object)) {
        *item = tn_bool_item(object == Py_True);
        return 0;
    }
    if (PyLong_Check(object) || (PyIndex_Check(object) && !PySequence_Check(object))) {
        *item = tn_integer_item(0);
        return read_integer(object, &item->start);
    }
    if (tn_py_is_array_like(object) && tn_py_scalar_dtype(object) == TN_PY_NO_DTYPE)
        return read_array(object, key, item);
    PyErr_Format(PyExc_IndexError,
                 "index: an item must be an integer, a slice, None, ..., or an array of integers "
                 "or bools, not %.100s",
                 Py_TYPE(object)->tp_name);
    return -1;
}

/* The caller releases `key->tensors`, even after a failure. */
static int read_key(PyObject *object, parsed_key *key) {
    key->count = 0;
    key->work = 0;
    key->tensors = NULL;
    if (!PyTuple_Check(object))
        return read_item(object, key);
    if (PyTuple_GET_SIZE(object) > MAX_ITEMS) {
        PyErr_Format(PyExc_IndexError, "index: %zd items are too many", PyTuple_GET_SIZE(object));
        return -1;
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(object); i++)
        if (read_item(PyTuple_GET_ITEM(object, i), key))
            return -1;
    return 0;
}

/* Whatever is wrong with the index itself is an IndexError, as in NumPy, except a step of 0. */
static PyObject *raise_index_error(const parsed_key *key, bool is_read) {
    tn_tensor *error = tn_claim(tn_failure());
    bool zero_step = false;
    for (int i = 0; i < key->count; i++)
        zero_step |= key->items[i].kind == TN_ITEM_SLICE && key->items[i].step == 0;
    tn_status code = tn_status_of(error);
    bool is_index_error = code == TN_ERROR_WRONG_RANK || code == TN_ERROR_UNEXPECTED_DTYPE ||
                          code == TN_ERROR_SHAPE_MISMATCH ||
                          (code == TN_ERROR_BROADCAST && is_read) ||
                          (code == TN_ERROR_BAD_ARGUMENT && !zero_step);
    return tn_py_raise_as(error, is_index_error ? PyExc_IndexError : NULL);
}

static PyObject *read_elements(tn_tensor *t, const parsed_key *key) {
    PyThreadState *paused = tn_py_pause(key->work ? Py_MAX(key->work, t->count) : 0);
    tn_tensor *result = tn_claim(tn_index(t, (tn_index_items){key->items, key->count}));
    tn_py_resume(paused);
    if (!result->error)
        return tn_py_wrap(result);
    tn_release(result);
    return raise_index_error(key, true);
}

PyObject *tn_py_get_item(PyObject *self, PyObject *object) {
    tn_tensor *t = tn_py_unwrap(self);
    if (PyLong_CheckExact(object) && t->rank > 0) {
        int64_t index;
        return read_integer(object, &index) ? NULL : tn_py_result(tn_select(t, 0, index));
    }
    parsed_key key;
    PyObject *result = read_key(object, &key) ? NULL : read_elements(t, &key);
    Py_XDECREF(key.tensors);
    return result;
}

/* Whether the key is a small int for each axis. */
static bool read_position(const tn_tensor *t, PyObject *key, int64_t *position) {
    if (!PyTuple_CheckExact(key))
        return t->rank == 1 && tn_py_read_small_int(key, position);
    bool valid = PyTuple_GET_SIZE(key) == t->rank;
    for (int axis = 0; valid && axis < t->rank; axis++)
        valid = tn_py_read_small_int(PyTuple_GET_ITEM(key, axis), &position[axis]);
    return valid;
}

/* Whether `value` is a number that goes into `dtype` without a cast. */
static bool read_plain_number(PyObject *value, tn_dtype dtype, tn_number *number) {
    *number = (tn_number){.kind = TN_NUMBER_INT};
    if (tn_py_read_small_int(value, &number->i))
        return dtype != TN_BOOL;
    if (!PyFloat_CheckExact(value))
        return false;
    *number = (tn_number){.kind = TN_NUMBER_FLOAT, .real = PyFloat_AS_DOUBLE(value)};
    return tn_isdtype(dtype, TN_KIND_INEXACT);
}

static int write_elements(tn_tensor *t, const parsed_key *key, PyObject *value) {
    PyObject *source = tn_py_as_source("index_put_", value, t->dtype);
    if (!source)
        return -1;
    PyThreadState *paused = tn_py_pause(Py_MAX(key->work, t->count));
    tn_status status =
        tn_index_put_(t, (tn_index_items){key->items, key->count}, tn_py_unwrap(source));
    tn_py_resume(paused);
    if (status)
        raise_index_error(key, false);
    Py_DECREF(source);
    return status ? -1 : 0;
}

int tn_py_set_item(PyObject *self, PyObject *object, PyObject *value) {
    if (!value) {
        PyErr_SetString(PyExc_TypeError, "the elements of a tensor cannot be deleted");
        return -1;
    }
    tn_tensor *t = tn_py_unwrap(self);
    int64_t position[TN_MAX_RANK];
    tn_number number;
    if (read_position(t, object, position) && read_plain_number(value, t->dtype, &number))
        return tn_set_element_number(t, (tn_ints){position, t->rank}, number) ? (tn_py_raise(), -1)
                                                                              : 0;
    parsed_key key;
    int status = read_key(object, &key) ? -1 : write_elements(t, &key, value);
    Py_XDECREF(key.tensors);
    return status;
}
