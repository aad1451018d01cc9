/* From Python's arguments to a binding's C values. */
#include "call.h"

/* Two operands of this size broadcast to less than TN_PY_LONG_WORK. */
#define SMALL_OPERAND 180

static TN_RARE int refuse(const tn_py_binding *binding, const char *format, PyObject *subject) {
    PyObject *problem = PyUnicode_FromFormat(format, subject);
    if (problem)
        PyErr_Format(PyExc_TypeError, "%s: %U%s%s", binding->name, problem,
                     binding->hint ? ". " : "", binding->hint ? binding->hint : "");
    Py_XDECREF(problem);
    return -1;
}

static int find_parameter(const tn_py_binding *binding, PyObject *keyword) {
    const tn_py_parameter *parameters = binding->parameters;
    for (int i = 0; i < binding->count; i++)
        if (parameters[i].key == keyword || parameters[i].alias_key == keyword)
            return i;
    for (int i = 0; i < binding->count; i++) /* a keyword made at run time is not interned */
        if (PyUnicode_Compare(parameters[i].key, keyword) == 0 ||
            (parameters[i].alias && PyUnicode_Compare(parameters[i].alias_key, keyword) == 0))
            return i;
    return -1;
}

static bool is_empty_dim(PyObject *keyword, PyObject *argument) {
    return (PyTuple_Check(argument) || PyList_Check(argument)) && Py_SIZE(argument) == 0 &&
           !PyUnicode_CompareWithASCIIString(keyword, "dim");
}

static int match_keywords(const tn_py_binding *binding, PyObject *keywords,
                          PyObject *const *arguments, PyObject **objects) {
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(keywords); k++) {
        PyObject *keyword = PyTuple_GET_ITEM(keywords, k);
        int i = find_parameter(binding, keyword);
        if (i < 0 && arguments[k] == Py_None && !PyUnicode_CompareWithASCIIString(keyword, "out"))
            continue; /* numpy.sum(t) calls t.sum(axis=None, out=None) */
        if (i < 0)
            return refuse(binding, "there is no argument named '%U'", keyword);
        if (is_empty_dim(keyword, arguments[k]))
            return refuse(binding,
                          "an empty dim= is ambiguous; axis=None is every axis, and axis=() none",
                          NULL);
        if (objects[i])
            return refuse(binding, "got two values for '%U'", binding->parameters[i].key);
        objects[i] = arguments[k];
    }
    return 0;
}

static int convert(tn_py_call *call, const tn_py_parameter *parameter, tn_py_value *value) {
    if (!value->object)
        return refuse(call->binding, "the argument '%U' is missing", parameter->key);
    if (value->object == Py_None && parameter->optional)
        return 0;
    int status = parameter->convert(call, parameter, value);
    if (status == TN_PY_WRONG_TYPE)
        PyErr_Format(PyExc_TypeError, "%s: %s must be %s, not %.100s", call->binding->name,
                     parameter->name, parameter->expected, Py_TYPE(value->object)->tp_name);
    return status;
}

int tn_py_prepare_default(const tn_py_binding *binding, tn_py_parameter *parameter) {
    bool is_none = parameter->optional && parameter->fallback == Py_None;
    if (!is_none && !(parameter->is_word && parameter->fallback))
        return 0;
    tn_py_call call = {.binding = binding, .values = {{.object = parameter->fallback}}};
    if (convert(&call, parameter, call.values))
        return -1;
    parameter->known = parameter->fallback;
    parameter->known_word = call.values[0].integer;
    return 0;
}

/* Starts a value, and returns whether it then needs no converter. */
static inline bool read_at_once(tn_py_call *call, const tn_py_parameter *parameter,
                                PyObject *object, tn_py_value *value) {
    value->object = object;
    value->owner = NULL;
    value->integer = parameter->known_word;
    if (!object)
        return false;
    if (parameter->is_tensor && tn_py_is_plainly_tensor(object)) {
        value->tensor = tn_py_unwrap(object);
        tn_py_expect_work(call, value->tensor->count);
        return true;
    }
    return object == parameter->known ||
           (parameter->is_integer && tn_py_read_small_int(object, &value->integer));
}

static bool is_operand(const tn_py_call *call, int i) {
    return call->binding->parameters[i].role != TN_PY_PLAIN && call->values[i].object != Py_None;
}

/* A Tensor or a Python scalar. */
static PyObject *operand_of(const tn_py_value *value) {
    return value->owner ? value->owner : value->object;
}

static int cast_operand(tn_py_call *call, tn_py_role role, tn_py_value *value, tn_dtype dtype) {
    const char *op = call->binding->name;
    if (role == TN_PY_TARGET) {
        if (tn_py_kind_rank(dtype) == tn_py_kind_rank(tn_dtype_of(value->tensor)))
            return 0;
        TN_PY_FAIL(TN_ERROR_DTYPE_MISMATCH, op,
                   "the result is %s, which cannot be written into %s; convert with astype",
                   tn_py_dtype_name(dtype), tn_py_dtype_name(tn_dtype_of(value->tensor)));
        return -1;
    }
    /* A list is read again, since the default dtype may have rounded its floats. */
    PyObject *cast = PyList_Check(value->object) || PyTuple_Check(value->object)
                         ? tn_py_asarray(value->object, dtype, TN_COPY_IF_NEEDED)
                         : tn_py_cast(op, operand_of(value), dtype);
    if (!cast)
        return -1;
    Py_XSETREF(value->owner, cast);
    value->tensor = tn_py_unwrap(cast);
    return 0;
}

/* The elements that two operands span when they are lined up from their last axes. */
static int64_t joint_work(const tn_tensor *a, const tn_tensor *b) {
    int64_t work = 1;
    for (int i = a->rank - 1, j = b->rank - 1; (i >= 0 || j >= 0) && work < TN_PY_LONG_WORK;
         i--, j--) {
        int64_t size = Py_MAX(i >= 0 ? a->shape[i] : 1, j >= 0 ? b->shape[j] : 1);
        work *= Py_MIN(size, TN_PY_LONG_WORK);
    }
    return work;
}

static __attribute__((noinline)) int promote(tn_py_call *call) {
    const tn_py_binding *binding = call->binding;
    tn_py_promotion promotion = TN_PY_NO_OPERANDS;
    const tn_tensor *first = NULL;
    for (int i = 0; i < binding->count; i++) {
        const tn_tensor *t = is_operand(call, i) ? call->values[i].tensor : NULL;
        if (t && !first) {
            first = t;
            promotion.dtype = t->dtype;
        } else if (is_operand(call, i)) {
            if (t && t->count * (double)first->count >= TN_PY_LONG_WORK)
                tn_py_expect_work(call, joint_work(first, t));
            if ((!t || t->dtype != promotion.dtype) &&
                tn_py_promote(binding->name, &promotion, operand_of(&call->values[i])))
                return -1;
        }
    }
    tn_dtype dtype = tn_py_promoted(promotion);
    if (binding->flags & TN_PY_INEXACT && !tn_isdtype(dtype, TN_KIND_INEXACT))
        dtype = tn_get_default_dtype();
    if (binding->flags & TN_PY_PRODUCT && tn_compute_dtype(dtype) == TN_F32 &&
        tn_get_autocast() != TN_F32)
        dtype = tn_get_autocast();
    for (int i = 0; i < binding->count; i++) {
        tn_py_value *value = &call->values[i];
        if (is_operand(call, i) && (!value->tensor || value->tensor->dtype != dtype) &&
            cast_operand(call, binding->parameters[i].role, value, dtype))
            return -1;
    }
    return 0;
}

/* A list has no device of its own, so its tensor goes where the call's others are. */
static __attribute__((noinline)) int move_lists(tn_py_call *call) {
    tn_device device = TN_CPU;
    for (int i = 0; device == TN_CPU && i < call->binding->count; i++)
        if (tn_py_is_tensor(call->values[i].object))
            device = tn_device_of(tn_py_unwrap(call->values[i].object));
    for (int i = 0; device > TN_META && i < call->binding->count; i++) {
        tn_py_value *value = &call->values[i];
        if (!value->owner || !tn_py_is_tensor(value->owner) ||
            !(PyList_Check(value->object) || PyTuple_Check(value->object)))
            continue;
        PyObject *moved = tn_py_result(tn_to(value->tensor, device));
        if (!moved)
            return -1;
        Py_XSETREF(value->owner, moved);
        value->tensor = tn_py_unwrap(moved);
    }
    return 0;
}

/* Calls the binding on `first`, and `count` objects for the parameters after that. Any may be NULL.
 */
static PyObject *convert_and_run(const tn_py_binding *binding, PyObject *first,
                                 PyObject *const *rest, Py_ssize_t count) {
    tn_py_call call;
    call.binding = binding;
    call.work = 0;
    bool owns = false, failed = false;
    int started = 0;
    for (; started < binding->count && !failed; started++) {
        const tn_py_parameter *parameter = &binding->parameters[started];
        tn_py_value *value = &call.values[started];
        PyObject *object = started == 0 ? first : started <= count ? rest[started - 1] : NULL;
        if (read_at_once(&call, parameter, object ? object : parameter->fallback, value))
            continue;
        failed = convert(&call, parameter, value);
        owns |= value->owner != NULL;
    }
    failed = failed || (binding->flags & TN_PY_PROMOTES && promote(&call)) ||
             (owns && move_lists(&call));
    PyObject *result = failed ? NULL : binding->invoke(&call);
    for (int i = 0; (owns || binding->flags & TN_PY_PROMOTES) && i < started; i++)
        Py_XDECREF(call.values[i].owner);
    return result;
}

/* Packs the surplus arguments with the last positional one. */
static PyObject *spread(const tn_py_binding *binding, PyObject *first, PyObject *const *rest,
                        Py_ssize_t count) {
    int last = binding->positional - 1;
    if (!(binding->flags & TN_PY_SPREAD))
        return refuse(binding, "there are too many positional arguments", NULL), NULL;
    PyObject *packed = PyTuple_New(1 + count - last);
    for (Py_ssize_t i = last; packed && i <= count; i++)
        PyTuple_SET_ITEM(packed, i - last, Py_NewRef(i ? rest[i - 1] : first));
    return packed;
}

/* For a call whose arguments are not simply the first parameters. `first` is NULL if none is
 * positional. */
static __attribute__((noinline)) PyObject *arrange_and_run(const tn_py_binding *binding,
                                                           PyObject *first, PyObject *const *rest,
                                                           Py_ssize_t count, PyObject *keywords) {
    if (!binding->invoke)
        return PyErr_Format(PyExc_TypeError, "%s: %s", binding->name, binding->hint);
    PyObject *objects[TN_PY_MAX_PARAMETERS], *packed = NULL;
    objects[0] = first;
    for (int i = 1; i < binding->count; i++)
        objects[i] = i <= count && i < binding->positional ? rest[i - 1] : NULL;
    if (first && count >= binding->positional) {
        if (!(packed = spread(binding, first, rest, count)))
            return NULL;
        objects[binding->positional - 1] = packed;
    }
    PyObject *result = keywords && match_keywords(binding, keywords, rest + count, objects)
                           ? NULL
                           : convert_and_run(binding, objects[0], objects + 1, binding->count - 1);
    Py_XDECREF(packed);
    return result;
}

/* Whether the operands are small tensors of one dtype that the binding takes as they are. */
static bool are_ready(tn_py_call *call, PyObject *first, PyObject *const *rest) {
    const tn_py_binding *binding = call->binding;
    unsigned dtypes = binding->flags & TN_PY_INEXACT ? TN_KIND_INEXACT : TN_KIND_ANY;
    for (int i = binding->positional; i < binding->count; i++)
        call->values[i].object = Py_None;
    for (int i = 0; i < binding->positional; i++) {
        PyObject *object = call->values[i].object = i ? rest[i - 1] : first;
        if (!tn_py_is_plainly_tensor(object))
            return false;
        tn_tensor *t = call->values[i].tensor = tn_py_unwrap(object);
        if (!tn_isdtype(t->dtype, dtypes) || t->count > SMALL_OPERAND)
            return false;
        dtypes = 1U << t->dtype;
    }
    return true;
}

static __attribute__((noinline)) PyObject *run_on_operands(const tn_py_binding *binding,
                                                           PyObject *first, PyObject *const *rest) {
    tn_py_call call;
    call.binding = binding;
    call.work = 0;
    return are_ready(&call, first, rest)
               ? binding->invoke(&call)
               : convert_and_run(binding, first, rest, binding->positional - 1);
}

PyObject *tn_py_invoke_on(const tn_py_binding *binding, PyObject *tensor) {
    tn_py_call call;
    call.binding = binding;
    call.values[0].object = tensor;
    call.values[0].tensor = tn_py_unwrap(tensor);
    call.work = call.values[0].tensor->count;
    return binding->invoke(&call);
}

PyObject *tn_py_invoke_method(const tn_py_binding *binding, PyObject *self,
                              PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) {
    if (keywords || count >= binding->positional)
        return arrange_and_run(binding, self, arguments, count, keywords);
    if (binding->flags & TN_PY_ONLY_TENSOR && tn_py_is_plainly_tensor(self))
        return tn_py_invoke_on(binding, self);
    if (binding->flags & TN_PY_ONLY_OPERANDS && count == binding->positional - 1)
        return run_on_operands(binding, self, arguments);
    return convert_and_run(binding, self, arguments, count);
}

PyObject *tn_py_invoke(const tn_py_binding *binding, PyObject *const *arguments, Py_ssize_t count,
                       PyObject *keywords) {

    return count ? tn_py_invoke_method(binding, arguments[0], arguments + 1, count - 1, keywords)
                 : arrange_and_run(binding, NULL, arguments, 0, keywords);
}
