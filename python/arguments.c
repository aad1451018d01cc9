/* The converter of each kind of parameter. generate/kinds.py says which kind uses which. */
#include "call.h"

#define CONVERTER(name)                                \
    int name(tn_py_call *call __attribute__((unused)), \
             const tn_py_parameter *parameter __attribute__((unused)), tn_py_value *value)

/* Tensors. */

static int hold_tensor(tn_py_call *call, tn_py_value *value, PyObject *tensor) {
    if (!tensor)
        return -1;
    value->tensor = tn_py_unwrap(tensor);
    tn_py_expect_work(call, value->tensor->count);
    return 0;
}

CONVERTER(tn_py_to_tensor) {
    return tn_py_is_tensor(value->object) ? hold_tensor(call, value, value->object)
                                          : TN_PY_WRONG_TYPE;
}

CONVERTER(tn_py_to_array) {
    if (tn_py_is_tensor(value->object))
        return hold_tensor(call, value, value->object);
    if (!tn_py_is_array_like(value->object))
        return TN_PY_WRONG_TYPE;
    value->owner = tn_py_asarray(value->object, TN_PY_NO_DTYPE, TN_COPY_IF_NEEDED);
    return hold_tensor(call, value, value->owner);
}

CONVERTER(tn_py_to_indices) {
    if (tn_py_is_tensor(value->object) || !tn_py_is_array_like(value->object))
        return tn_py_to_tensor(call, parameter, value);
    return hold_tensor(call, value, value->owner = tn_py_as_indices(value->object));
}

/* A Python scalar has no tensor until its dtype is known. */
CONVERTER(tn_py_to_operand) {
    if (tn_py_scalar_dtype(value->object) != TN_PY_NO_DTYPE)
        return 0;
    return tn_py_to_array(call, parameter, value);
}

CONVERTER(tn_py_to_source) {
    if (!tn_py_is_array_like(value->object))
        return TN_PY_WRONG_TYPE;
    value->owner =
        tn_py_as_source(call->binding->name, value->object, call->values[0].tensor->dtype);
    return hold_tensor(call, value, value->owner);
}

/* Room for the tensors in `tuple`, whose reference it consumes. */
static tn_tensor **room_for_tensors(tn_py_value *value, PyObject *tuple) {
    Py_ssize_t count = PyTuple_GET_SIZE(tuple);
    if (count <= (Py_ssize_t)Py_ARRAY_LENGTH(value->few_tensors)) {
        value->owner = tuple;
        return value->few_tensors;
    }
    PyObject *room = count > INT_MAX ? PyErr_NoMemory()
                                     : PyBytes_FromStringAndSize(NULL, count * sizeof(void *));
    value->owner = Py_BuildValue("NN", tuple, room);
    return value->owner ? (tn_tensor **)PyBytes_AS_STRING(room) : NULL;
}

/* Makes `value` the list of the Tensors in `tuple`, whose reference it consumes. */
static int hold_tensors(tn_py_call *call, tn_py_value *value, PyObject *tuple, bool allow_none) {
    tn_tensor **tensors = tuple ? room_for_tensors(value, tuple) : NULL;
    if (!tensors)
        return -1;
    Py_ssize_t count = PyTuple_GET_SIZE(tuple);
    int64_t work = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = PyTuple_GET_ITEM(tuple, i);
        tensors[i] = tn_py_is_tensor(item) ? tn_py_unwrap(item) : NULL;
        if (!tensors[i] && !(allow_none && item == Py_None)) {
            PyErr_Format(PyExc_TypeError, "%s: item %zd must be a tensor, not %.100s",
                         call->binding->name, i, Py_TYPE(item)->tp_name);
            return -1;
        }
        work += Py_MIN(tn_count(tensors[i]), TN_PY_LONG_WORK);
    }
    value->tensors = (tn_tensors){tensors, (int)count};
    tn_py_expect_work(call, work);
    return 0;
}

static bool is_iterable(PyObject *object) {
    return Py_TYPE(object)->tp_iter || PySequence_Check(object);
}

static int read_tensors(tn_py_call *call, tn_py_value *value, bool allow_none) {
    if (tn_py_is_tensor(value->object))
        return hold_tensors(call, value, PyTuple_Pack(1, value->object), false);
    if (!is_iterable(value->object))
        return TN_PY_WRONG_TYPE;
    return hold_tensors(call, value, PySequence_Tuple(value->object), allow_none);
}

CONVERTER(tn_py_to_tensors) {
    return read_tensors(call, value, false);
}

CONVERTER(tn_py_to_seeds) {
    return read_tensors(call, value, true);
}

CONVERTER(tn_py_to_operands) {
    if (!is_iterable(value->object))
        return TN_PY_WRONG_TYPE;
    return hold_tensors(call, value, tn_py_promote_all(call->binding->name, value->object), false);
}

/* Numbers. */

static inline int read_integer(PyObject *object, int64_t *integer) {
    if (tn_py_read_small_int(object, integer))
        return 0;
    if (!PyLong_CheckExact(object) && !PyIndex_Check(object))
        return TN_PY_WRONG_TYPE;
    *integer = PyLong_AsLongLong(object);
    return *integer == -1 && PyErr_Occurred() ? -1 : 0;
}

CONVERTER(tn_py_to_int64) {
    return read_integer(value->object, &value->integer);
}

CONVERTER(tn_py_to_count) {
    int status = read_integer(value->object, &value->integer);
    if (status == 0)
        tn_py_expect_work(call, value->integer);
    return status;
}

/* INT_MIN is kept for None. */
CONVERTER(tn_py_to_int) {
    int status = read_integer(value->object, &value->integer);
    if (status || (value->integer > INT_MIN && value->integer <= INT_MAX))
        return status;
    TN_PY_FAIL(TN_ERROR_OVERFLOW, call->binding->name, "%s is %lld, which does not fit 32 bits",
               parameter->name, (long long)value->integer);
    return -1;
}

/* All diagonals beyond 64 bits are equally empty. */
CONVERTER(tn_py_to_diagonal) {
    if (!PyIndex_Check(value->object))
        return TN_PY_WRONG_TYPE;
    value->integer = PyNumber_AsSsize_t(value->object, NULL);
    return value->integer == -1 && PyErr_Occurred() ? -1 : 0;
}

CONVERTER(tn_py_to_seed) {
    if (!PyIndex_Check(value->object))
        return TN_PY_WRONG_TYPE;
    value->integer = (int64_t)PyLong_AsUnsignedLongLongMask(value->object);
    return value->integer == -1 && PyErr_Occurred() ? -1 : 0;
}

/* A plain number has no gradient, so taking one from a tracked tensor would silently cut it. */
static int check_constant(tn_py_call *call, const tn_py_parameter *parameter, PyObject *object) {
    if (!tn_py_is_tensor(object) ||
        !((tn_requires_grad(tn_py_unwrap(object)) && tn_is_grad_enabled()) ||
          tn_has_tangent(tn_py_unwrap(object))))
        return 0;
    TN_PY_FAIL(TN_ERROR_NO_DERIVATIVE, call->binding->name,
               "%s is read as a plain number, which has no derivative; detach it", parameter->name);
    return -1;
}

CONVERTER(tn_py_to_float) {
    if (PyFloat_CheckExact(value->object)) {
        value->real = PyFloat_AS_DOUBLE(value->object);
        return 0;
    }
    if (!PyNumber_Check(value->object))
        return TN_PY_WRONG_TYPE;
    if (check_constant(call, parameter, value->object))
        return -1;
    value->real = PyFloat_AsDouble(value->object);
    return value->real == -1 && PyErr_Occurred() ? -1 : 0;
}

CONVERTER(tn_py_to_scalar) {
    tn_py_scalar *scalar = &value->scalar;
    int64_t integer;
    if (tn_py_read_small_int(value->object, &integer)) {
        *scalar = (tn_py_scalar){{.kind = TN_NUMBER_INT, .i = integer}, TN_I64};
        return 0;
    }
    scalar->dtype = tn_py_scalar_dtype(value->object);
    if (scalar->dtype != TN_PY_NO_DTYPE)
        return tn_py_as_number(value->object, TN_PY_NO_DTYPE, &scalar->number);
    if (!PyNumber_Check(value->object))
        return TN_PY_WRONG_TYPE;
    if (check_constant(call, parameter, value->object) ||
        !(value->owner = tn_py_asarray(value->object, TN_PY_NO_DTYPE, TN_COPY_IF_NEEDED)))
        return -1;
    scalar->dtype = tn_py_unwrap(value->owner)->dtype;
    if (tn_item_number(tn_py_unwrap(value->owner), &scalar->number) == TN_OK)
        return 0;
    tn_py_raise();
    return -1;
}

/* Not every object will do: NumPy's `x.sum(0, dtype)` has its dtype where `keepdims` is. */
CONVERTER(tn_py_to_bool) {
    if (!PyBool_Check(value->object) && value->object != Py_None && !PyNumber_Check(value->object))
        return TN_PY_WRONG_TYPE;
    value->integer = value->object == Py_False ? 0 : PyObject_IsTrue(value->object);
    return value->integer < 0 ? -1 : 0;
}

CONVERTER(tn_py_to_copy) {
    int status = tn_py_to_bool(call, parameter, value);
    value->integer = value->integer ? TN_COPY_ALWAYS : TN_COPY_NEVER;
    return status;
}

/* Lists of integers. */

static inline int64_t *make_room(tn_py_value *value, Py_ssize_t count) {
    int64_t *room = value->buffer;
    if (count > (Py_ssize_t)Py_ARRAY_LENGTH(value->buffer)) {
        value->owner = count > INT_MAX ? PyErr_NoMemory()
                                       : PyBytes_FromStringAndSize(NULL, count * sizeof *room);
        room = value->owner ? (int64_t *)PyBytes_AS_STRING(value->owner) : NULL;
    }
    value->ints = (tn_ints){room, (int)count};
    return room;
}

/* Arrays have __index__ whatever their rank, so their length tells a list from an integer. */
static inline bool is_list(PyObject *object) {
    if (PyTuple_Check(object) || PyList_Check(object))
        return true;
    if (PyLong_Check(object) || PyUnicode_Check(object) || !PySequence_Check(object))
        return false;
    if (PySequence_Size(object) >= 0)
        return true;
    PyErr_Clear();
    return false;
}

static int read_ints(PyObject *object, tn_py_value *value) {
    value->single = !is_list(object);
    if (value->single)
        return read_integer(object, make_room(value, 1));
    PyObject *items = PyTuple_CheckExact(object) ? Py_NewRef(object) : PySequence_Tuple(object);
    int64_t *room = items ? make_room(value, PyTuple_GET_SIZE(items)) : NULL;
    int status = room ? 0 : -1;
    for (int i = 0; status == 0 && i < value->ints.count; i++)
        status = read_integer(PyTuple_GET_ITEM(items, i), &room[i]);
    Py_XDECREF(items);
    return status;
}

CONVERTER(tn_py_to_ints) {
    return read_ints(value->object, value);
}

CONVERTER(tn_py_to_shape) {
    int status = read_ints(value->object, value);
    int64_t work = 1;
    for (int i = 0; status == 0 && i < value->ints.count && work < TN_PY_LONG_WORK; i++)
        work *= Py_MAX(0, Py_MIN(value->ints.values[i], TN_PY_LONG_WORK));
    tn_py_expect_work(call, work);
    return status;
}

static int refuse_value(tn_py_call *call, const tn_py_parameter *parameter, PyObject *object) {
    PyObject *text = PyObject_Repr(object);
    const char *shown = text ? PyUnicode_AsUTF8(text) : NULL;
    if (shown)
        TN_PY_FAIL(TN_ERROR_BAD_ARGUMENT, call->binding->name, "%s must be %s, not %.200s",
                   parameter->name, parameter->expected, shown);
    Py_XDECREF(text);
    return -1;
}

/* Reads one or two integers as two. */
static int read_pair(tn_py_call *call, const tn_py_parameter *parameter, PyObject *object,
                     int64_t *pair) {
    tn_py_value read = {.owner = NULL};
    int status = read_ints(object, &read);
    Py_XDECREF(read.owner);
    if (status)
        return status;
    if (read.ints.count != 1 && read.ints.count != 2)
        return refuse_value(call, parameter, object);
    pair[0] = read.buffer[0];
    pair[1] = read.buffer[read.ints.count - 1];
    return 0;
}

CONVERTER(tn_py_to_pair) {
    return read_pair(call, parameter, value->object, make_room(value, 2));
}

/* The parameter's detail is the number of spatial axes, as a digit. */
CONVERTER(tn_py_to_sizes) {
    int status = read_ints(value->object, value), count = value->ints.count;
    if (status)
        return status;
    if (count != 1 && count != *(const char *)parameter->detail - '0')
        return refuse_value(call, parameter, value->object);
    for (int i = count; i < 3; i++)
        value->buffer[i] = value->buffer[0];
    return 0;
}

CONVERTER(tn_py_to_padding) {
    if (!PyUnicode_Check(value->object))
        return tn_py_to_sizes(call, parameter, value);
    bool same = PyUnicode_CompareWithASCIIString(value->object, "same") == 0;
    if (!same && PyUnicode_CompareWithASCIIString(value->object, "valid") != 0)
        return refuse_value(call, parameter, value->object);
    for (int i = 0; i < 3; i++)
        value->buffer[i] = same ? TN_SAME : 0;
    return 0;
}

/* Those that are left out are 0. */
CONVERTER(tn_py_to_scales) {
    PyObject *items =
        is_list(value->object) ? PySequence_Tuple(value->object) : PyTuple_Pack(1, value->object);
    if (!items)
        return -1;
    Py_ssize_t count = PyTuple_GET_SIZE(items);
    bool valid = count >= 1 && count <= 3;
    for (int i = 0; valid && i < 3; i++) {
        value->reals[i] = i < count ? PyFloat_AsDouble(PyTuple_GET_ITEM(items, i)) : 0;
        valid = i >= count || value->reals[i] > 0;
    }
    Py_DECREF(items);
    return PyErr_Occurred() ? -1 : valid ? 0 : refuse_value(call, parameter, value->object);
}

/* Integers, among which None stands for TN_NONE. */
CONVERTER(tn_py_to_output_sizes) {
    if (!is_list(value->object))
        return read_ints(value->object, value);
    PyObject *items = PySequence_Tuple(value->object);
    int64_t *room = items ? make_room(value, PyTuple_GET_SIZE(items)) : NULL;
    int status = room ? 0 : -1;
    for (int i = 0; status == 0 && i < value->ints.count; i++) {
        room[i] = TN_NONE;
        if (PyTuple_GET_ITEM(items, i) != Py_None)
            status = read_integer(PyTuple_GET_ITEM(items, i), &room[i]);
    }
    Py_XDECREF(items);
    return status;
}

CONVERTER(tn_py_to_widths) {
    if (!is_list(value->object))
        return tn_py_to_pair(call, parameter, value);
    PyObject *items = PySequence_Tuple(value->object);
    if (!items)
        return -1;
    Py_ssize_t count = PyTuple_GET_SIZE(items);
    int status = 0;
    if (count && !is_list(PyTuple_GET_ITEM(items, 0))) {
        status = tn_py_to_pair(call, parameter, value);
    } else {
        int64_t *room = make_room(value, 2 * count);
        status = room ? 0 : -1;
        for (Py_ssize_t i = 0; status == 0 && i < count; i++)
            status = read_pair(call, parameter, PyTuple_GET_ITEM(items, i), room + 2 * i);
    }
    Py_DECREF(items);
    return status;
}

static int join_axis_lists(tn_py_call *call, const tn_py_parameter *parameter, tn_py_value *value,
                           const tn_py_value *lists) {
    int count = lists[0].ints.count;
    if (count != lists[1].ints.count)
        return refuse_value(call, parameter, value->object);
    int64_t *room = make_room(value, 2 * (Py_ssize_t)count);
    for (int i = 0; room && i < 2 * count; i++)
        room[i] = lists[i / count].ints.values[i % count];
    return room ? 0 : -1;
}

/* The axes of one operand, and then as many of the other. A count pairs the last with the first. */
CONVERTER(tn_py_to_axis_pairs) {
    if (!is_list(value->object)) {
        int64_t count;
        int status = read_integer(value->object, &count);
        if (status || count < 0 || count > TN_MAX_RANK)
            return status ? status : refuse_value(call, parameter, value->object);
        int64_t *room = make_room(value, 2 * count);
        for (int i = 0; room && i < 2 * count; i++)
            room[i] = i - count;
        return room ? 0 : -1;
    }
    PyObject *items = PySequence_Tuple(value->object);
    tn_py_value lists[2] = {{.owner = NULL}, {.owner = NULL}};
    int status = !items                         ? -1
                 : PyTuple_GET_SIZE(items) != 2 ? refuse_value(call, parameter, items)
                                                : 0;
    for (int i = 0; status == 0 && i < 2; i++)
        status = read_ints(PyTuple_GET_ITEM(items, i), &lists[i]);
    if (status == 0)
        status = join_axis_lists(call, parameter, value, lists);
    Py_XDECREF(lists[0].owner);
    Py_XDECREF(lists[1].owner);
    Py_XDECREF(items);
    return status;
}

CONVERTER(tn_py_to_repeats) {
    value->single = PyLong_Check(value->object);
    return value->single ? read_integer(value->object, value->buffer)
                         : tn_py_to_array(call, parameter, value);
}

/* Names and text. */

CONVERTER(tn_py_to_dtype) {
    value->integer = tn_py_as_dtype(value->object);
    return value->integer == TN_PY_NO_DTYPE ? TN_PY_WRONG_TYPE : 0;
}

CONVERTER(tn_py_to_text) {
    if (!PyUnicode_Check(value->object))
        return TN_PY_WRONG_TYPE;
    value->text = tn_py_text(value->object);
    return value->text ? 0 : -1;
}

CONVERTER(tn_py_to_device) {
    if (!PyUnicode_Check(value->object))
        return TN_PY_WRONG_TYPE;
    tn_device device = TN_CPU;
    int status = tn_py_as_device(call->binding->name, value->object, &device);
    value->integer = device;
    return status;
}

CONVERTER(tn_py_to_choice) {
    const char *const *choices = parameter->detail;
    if (!PyUnicode_Check(value->object))
        return TN_PY_WRONG_TYPE;
    for (value->integer = 0; choices[value->integer]; value->integer++)
        if (PyUnicode_CompareWithASCIIString(value->object, choices[value->integer]) == 0)
            return 0;
    return refuse_value(call, parameter, value->object);
}

CONVERTER(tn_py_to_path) {
    if (!PyUnicode_FSConverter(value->object, &value->owner))
        return -1;
    value->text = PyBytes_AS_STRING(value->owner);
    return 0;
}

/* Handles. */

static void release_capsule(PyObject *capsule) {
    tn_release(PyCapsule_GetPointer(capsule, NULL));
}

static int add_entry(const char *op, tn_dict *dict, PyObject *entry) {
    const char *name, *text;
    PyObject *item;
    if (!PyArg_Parse(entry, "(sO);the names must be strings", &name, &item))
        return -1;
    tn_status status;
    if (PyUnicode_Check(item)) {
        if (!PyArg_Parse(item, "s", &text))
            return -1;
        status = tn_dict_set_metadata(dict, name, text);
    } else if (!tn_py_is_array_like(item)) {
        status = tn_fail(TN_ERROR_UNEXPECTED_DTYPE, op, "'%s' must be a tensor or a string, not %s",
                         name, Py_TYPE(item)->tp_name);
    } else {
        PyObject *tensor = tn_py_asarray(item, TN_PY_NO_DTYPE, TN_COPY_IF_NEEDED);
        if (!tensor)
            return -1;
        status = tn_dict_set(dict, name, tn_py_unwrap(tensor));
        Py_DECREF(tensor);
    }
    return status ? (tn_py_raise(), -1) : 0;
}

/* (name, value) pairs, whose strings become the metadata. */
CONVERTER(tn_py_to_dict) {
    if (!(value->handle = tn_claim(tn_dict_new())))
        return tn_py_raise(), -1;
    if (!(value->owner = PyCapsule_New(value->handle, NULL, release_capsule)))
        return tn_release(value->handle), -1;
    PyObject *entries = PySequence_Tuple(value->object);
    int status = entries ? 0 : -1;
    for (Py_ssize_t i = 0; status == 0 && i < PyTuple_GET_SIZE(entries); i++)
        status = add_entry(call->binding->name, value->handle, PyTuple_GET_ITEM(entries, i));
    Py_XDECREF(entries);
    return status;
}

CONVERTER(tn_py_to_handle) {
    const tn_py_class *kind = parameter->detail;
    if (!PyObject_TypeCheck(value->object, kind->type))
        return TN_PY_WRONG_TYPE;
    value->handle = ((tn_py_handle *)value->object)->handle;
    return 0;
}

CONVERTER(tn_py_to_object) {
    value->handle = value->object;
    return 0;
}
