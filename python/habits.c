/* The rows that take or give Python's own objects. */
#include "adapters.h"

#include "graph/op.h"
#include "graph/write.h"

PyObject *tn_py_moved(PyObject *tensor, tn_device device) {
    if (tensor && device != TN_PY_NO_DEVICE)
        Py_SETREF(tensor, tn_py_result(tn_to(tn_py_unwrap(tensor), device)));
    return tensor;
}

PyObject *tn_py_make_array(PyObject *object, tn_dtype dtype, tn_device device, tn_copy_policy copy,
                           bool requires_grad) {
    bool is_tensor = tn_py_is_tensor(object);
    if (is_tensor && dtype == TN_PY_NO_DTYPE && device == TN_PY_NO_DEVICE &&
        copy != TN_COPY_ALWAYS && !requires_grad)
        return Py_NewRef(object);
    if (device == TN_PY_NO_DEVICE && !is_tensor && tn_current_device() != TN_CPU)
        device = tn_current_device();
    PyObject *array = tn_py_asarray(object, dtype, copy);
    if (array && copy == TN_COPY_NEVER && device != TN_PY_NO_DEVICE &&
        device != tn_device_of(tn_py_unwrap(array)))
        Py_SETREF(array,
                  TN_PY_FAIL(TN_ERROR_BAD_ARGUMENT, "asarray",
                             "moving to %s is a copy, but copy is False", tn_device_name(device)));
    array = tn_py_moved(array, device);
    if (!array || !requires_grad || tn_requires_grad(tn_py_unwrap(array)))
        return array;
    /* A new leaf, so that the argument stays as it was, and in memory that only Tenon writes. */
    tn_scope_begin();
    tn_tensor *leaf = tn_detach(tn_py_unwrap(array));
    if (leaf->storage && leaf->storage->foreign && copy != TN_COPY_NEVER)
        leaf = tn_copy(leaf);
    Py_SETREF(array, tn_py_result(tn_scope_end_with(tn_py_created(leaf, true))));
    return array;
}

PyObject *tn_py_make_leaf(PyObject *object, tn_dtype dtype, tn_device device, bool requires_grad) {
    bool was_enabled = tn_is_grad_enabled();
    tn_set_grad_enabled(false);
    PyObject *copy = tn_py_make_array(object, dtype, device, TN_COPY_ALWAYS, false);
    tn_set_grad_enabled(was_enabled);
    if (!copy || (!requires_grad && tn_is_plain(tn_py_unwrap(copy))))
        return copy;
    tn_scope_begin();
    tn_tensor *leaf =
        tn_scope_end_with(tn_py_created(tn_detach(tn_py_unwrap(copy)), requires_grad));
    Py_SETREF(copy, tn_py_result(leaf));
    return copy;
}

/* An instance of a subclass of int is slow to make, so recent ones are kept. */
PyObject *tn_py_size(const tn_tensor *x) {
    static struct {
        int64_t count;
        PyObject *size;
    } recent[61];
    size_t place = (size_t)x->count % Py_ARRAY_LENGTH(recent);
    if (recent[place].size && recent[place].count == x->count)
        return Py_NewRef(recent[place].size);
    PyObject *size = tn_py_habit("Size", "(L)", (long long)x->count);
    recent[place].count = x->count;
    Py_XSETREF(recent[place].size, Py_XNewRef(size));
    return size;
}

/* Reading from a GPU waits for all its work, so that other threads must be let run. */
static int64_t reading_work(const tn_tensor *x, int64_t count) {
    return tn_device_of(x) == TN_CPU ? count : TN_PY_LONG_WORK;
}

static int read_target(PyObject *target, tn_dtype *dtype, tn_device *device) {
    if (target == Py_None)
        return 0;
    if (tn_py_is_tensor(target)) {
        *dtype = tn_py_unwrap(target)->dtype;
        *device = tn_device_of(tn_py_unwrap(target));
        return 0;
    }
    if (PyUnicode_Check(target))
        return tn_py_as_device("to", target, device);
    *dtype = tn_py_as_dtype(target);
    if (*dtype != TN_PY_NO_DTYPE)
        return 0;
    PyErr_Format(PyExc_TypeError, "to: expected a dtype, a device or a tensor, not %R", target);
    return -1;
}

PyObject *tn_py_to(tn_tensor *x, PyObject *first, PyObject *second, tn_dtype dtype,
                   tn_device device, bool copy) {
    if (read_target(first, &dtype, &device) || read_target(second, &dtype, &device))
        return NULL;
    PyThreadState *paused = tn_py_pause(reading_work(x, x->count));
    tn_scope_begin();
    tn_tensor *result = tn_scope_end_with(tn_py_convert(x, dtype, device, copy));
    tn_py_resume(paused);
    return tn_py_result(result);
}

PyObject *tn_py_device_names(tn_devices devices) {
    PyObject *names = PyTuple_New(devices.count);
    for (int i = 0; names && i < devices.count; i++) {
        PyObject *name = PyUnicode_FromString(tn_device_name(devices.values[i]));
        if (name)
            PyTuple_SET_ITEM(names, i, name);
        else
            Py_CLEAR(names);
    }
    return names;
}

PyObject *tn_py_compute_devices(tn_tensor *x, const char *kind) {
    tn_devices devices = tn_compute_devices(x, kind);
    return devices.values ? tn_py_device_names(devices) : tn_py_raise();
}

PyObject *tn_py_result_type(PyObject *operands) {
    tn_py_promotion promotion = TN_PY_NO_OPERANDS;
    if (!PyTuple_Check(operands) || PyTuple_GET_SIZE(operands) == 0)
        return TN_PY_FAIL(TN_ERROR_TOO_FEW_TENSORS, "result_type", "there are no operands");
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(operands); i++)
        if (tn_py_promote("result_type", &promotion, PyTuple_GET_ITEM(operands, i)))
            return NULL;
    return Py_NewRef(tn_py_dtype(tn_py_promoted(promotion)));
}

PyObject *tn_py_broadcast_shapes(tn_ints a, tn_ints b) {
    tn_dims shape;
    if (tn_broadcast_shapes((const tn_ints[]){a, b}, 2, shape.sizes, &shape.rank))
        return tn_py_raise();
    return tn_py_int_tuple(tn_dims_ints(&shape));
}

/* The commonest dtypes go round tn_number. */
static PyObject *element_at(const char *address, tn_dtype dtype) {
    union {
        float f32;
        double f64;
        int64_t i64;
    } element;
    if (dtype == TN_F32)
        return memcpy(&element, address, sizeof(float)), PyFloat_FromDouble(element.f32);
    if (dtype != TN_F64 && dtype != TN_I64)
        return tn_py_number(tn_load_number(address, dtype), dtype);
    memcpy(&element, address, sizeof element);
    return dtype == TN_F64 ? PyFloat_FromDouble(element.f64) : PyLong_FromLongLong(element.i64);
}

PyObject *tn_py_item(tn_tensor *x) {
    if (x->count == 1 && tn_may_load_directly(x))
        return element_at(tn_address(x), x->dtype);
    tn_number number;
    PyThreadState *paused = tn_py_pause(reading_work(x, 1));
    tn_status status = tn_item_number(x, &number);
    tn_py_resume(paused);
    return status ? tn_py_raise() : tn_py_number(number, x->dtype);
}

PyObject *tn_py_item_as(tn_tensor *x, PyTypeObject *type) {
    PyObject *item = tn_py_item(x);
    if (item && !Py_IS_TYPE(item, type))
        Py_SETREF(item, type == &PyBool_Type ? PyBool_FromLong(PyObject_IsTrue(item))
                                             : PyObject_CallOneArg((PyObject *)type, item));
    return item;
}

PyObject *tn_py_truth(tn_tensor *x) {
    if (x->count == 1)
        return tn_py_item_as(x, &PyBool_Type);
    return TN_PY_FAIL(TN_ERROR_NOT_A_SCALAR, "bool",
                      "shape %s does not have exactly one element; use any(), all() or array_equal",
                      TN_SHAPE_TEXT(x));
}

PyObject *tn_py_as_index(tn_tensor *x) {
    if (x->rank == 0 && tn_isdtype(x->dtype, TN_KIND_INTEGER))
        return tn_py_item(x);
    return TN_PY_FAIL(TN_ERROR_UNEXPECTED_DTYPE, "index",
                      "only a 0-d tensor of integers is an integer, not %s of shape %s",
                      tn_py_dtype_name(x->dtype), TN_SHAPE_TEXT(x));
}

PyObject *tn_py_tobytes(tn_tensor *x) {
    if (tn_check_readable("tobytes", x))
        return tn_py_raise();
    Py_ssize_t size = x->count * tn_itemsize(x->dtype);
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, size);
    if (!bytes)
        return NULL;
    PyThreadState *paused = tn_py_pause(reading_work(x, x->count));
    tn_status status = tn_to_data(x, PyBytes_AS_STRING(bytes), (size_t)size);
    tn_py_resume(paused);
    if (status)
        Py_SETREF(bytes, tn_py_raise());
    return bytes;
}

PyObject *tn_py_from_bytes(PyObject *bytes, tn_ints shape, tn_dtype dtype) {
    char *data;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(bytes, &data, &size))
        return NULL;
    return tn_py_result(tn_from_data(data, (size_t)size, shape, dtype));
}

static PyObject *nested_list(const tn_tensor *x, int axis, const char **next) {
    PyObject *list = PyList_New(x->shape[axis]);
    for (Py_ssize_t i = 0; list && i < x->shape[axis]; i++) {
        bool is_last = axis == x->rank - 1;
        PyObject *item = is_last ? element_at(*next, x->dtype) : nested_list(x, axis + 1, next);
        *next += is_last ? tn_itemsize(x->dtype) : 0;
        if (item)
            PyList_SET_ITEM(list, i, item);
        else
            Py_CLEAR(list);
    }
    return list;
}

PyObject *tn_py_tolist(tn_tensor *x) {
    PyObject *values = tn_check_readable("tolist", x) ? tn_py_raise() : tn_py_tobytes(x);
    if (values) {
        const char *next = PyBytes_AS_STRING(values);
        Py_SETREF(values, x->rank ? nested_list(x, 0, &next) : element_at(next, x->dtype));
    }
    return values;
}

PyObject *tn_py_memory_stats(tn_device space) {
    tn_memory_info info = tn_device_memory_stats(space);
#define FIELD(name) #name, (unsigned long long)info.name
    return Py_BuildValue("{sKsKsKsKsKsK}", FIELD(live_bytes), FIELD(peak_bytes),
                         FIELD(cached_bytes), FIELD(cache_limit), FIELD(cache_hits),
                         FIELD(cache_misses));
#undef FIELD
}

PyObject *tn_py_habit(const char *name, const char *format, ...) {
    static PyObject *module;
    if (!module && !(module = PyImport_ImportModule("tenon._habits")))
        return NULL;
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *function = arguments ? PyObject_GetAttrString(module, name) : NULL;
    PyObject *result = function ? PyObject_CallObject(function, arguments) : NULL;
    Py_XDECREF(function);
    Py_XDECREF(arguments);
    return result;
}
