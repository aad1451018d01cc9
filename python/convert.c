/* Anything that stands for an array, as a Tensor. */
#include "binding.h"

static bool is_sequence(PyObject *object) {
    return PyList_Check(object) || PyTuple_Check(object) || PyRange_Check(object);
}

/* NumPy's float64 is a Python float too, but has a dtype of its own, which its buffer tells. */
static tn_dtype plain_scalar_dtype(PyObject *object) {
    if (PyFloat_CheckExact(object))
        return tn_get_default_dtype();
    return PyObject_CheckBuffer(object) ? TN_PY_NO_DTYPE : tn_py_scalar_dtype(object);
}

static bool is_python_value(PyObject *object) {
    return is_sequence(object) || plain_scalar_dtype(object) != TN_PY_NO_DTYPE;
}

bool tn_py_is_array_like(PyObject *object) {
    if (PyUnicode_Check(object) || PyType_Check(object))
        return false;
    return PyObject_CheckBuffer(object) || tn_py_scalar_dtype(object) != TN_PY_NO_DTYPE ||
           is_sequence(object) || PyObject_HasAttrString(object, "__dlpack__") ||
           PyObject_HasAttrString(object, "__array__");
}

/* Nested lists and tuples of plain scalars. Reading them runs no Python code, so they cannot change
 * between the pass that finds their shape and the pass that stores their values. */

typedef struct {
    tn_dims shape;
    tn_dtype dtype; /* of the highest kind of scalar */
} survey;

static bool is_nest(PyObject *object) {
    return PyList_Check(object) || PyTuple_Check(object);
}

/* Whether `object` is such a nest, with the shape's sizes from `axis` on. */
static bool is_regular(PyObject *object, int axis, survey *found) {
    if (axis == found->shape.rank) {
        tn_dtype dtype = plain_scalar_dtype(object);
        if (dtype != found->dtype && tn_py_kind_rank(dtype) >= tn_py_kind_rank(found->dtype))
            found->dtype = dtype;
        return dtype != TN_PY_NO_DTYPE;
    }
    if (!is_nest(object) || PySequence_Fast_GET_SIZE(object) != found->shape.sizes[axis])
        return false;
    for (Py_ssize_t i = 0; i < found->shape.sizes[axis]; i++)
        if (!is_regular(PySequence_Fast_GET_ITEM(object, i), axis + 1, found))
            return false;
    return true;
}

/* The shape that the first items suggest; false if there are too many axes. */
static bool guess_shape(PyObject *object, tn_dims *shape) {
    shape->rank = 0;
    while (object && is_nest(object)) {
        if (shape->rank == TN_MAX_RANK)
            return false;
        Py_ssize_t size = PySequence_Fast_GET_SIZE(object);
        shape->sizes[shape->rank++] = size;
        object = size ? PySequence_Fast_GET_ITEM(object, 0) : NULL;
    }
    return true;
}

static int store(PyObject *object, tn_dtype dtype, char **next) {
    if (is_nest(object)) {
        for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); i++)
            if (store(PySequence_Fast_GET_ITEM(object, i), dtype, next))
                return -1;
        return 0;
    }
    tn_number number;
    if (tn_py_as_number(object, dtype, &number))
        return -1;
    if (tn_store_number("asarray", *next, dtype, number))
        return tn_py_raise(), -1;
    *next += tn_itemsize(dtype);
    return 0;
}

/* Values of a higher kind than `wanted` are stored in full, for astype to convert. */
static tn_dtype stored_dtype(tn_dtype found, tn_dtype wanted) {
    static const tn_dtype widest[] = {TN_BOOL, TN_I64, TN_F64, TN_C128};
    if (wanted == TN_PY_NO_DTYPE)
        return found == TN_PY_NO_DTYPE ? tn_get_default_dtype() : found;
    int rank = tn_py_kind_rank(found);
    return rank > tn_py_kind_rank(wanted) && (wanted == TN_BOOL || rank < 3) ? widest[rank]
                                                                             : wanted;
}

static PyObject *from_scalars(PyObject *nest, const survey *found, tn_dtype dtype) {
    dtype = stored_dtype(found->dtype, dtype);
    tn_tensor *t = tn_tensor_alloc("asarray", tn_dims_ints(&found->shape), dtype, NULL);
    if (!t)
        return tn_py_raise();
    char *next = t->storage->data;
    if (store(nest, dtype, &next) == 0)
        return tn_py_wrap(t);
    tn_release(t);
    return NULL;
}

static PyObject *stack(PyObject *tuple) {
    Py_ssize_t count = PyTuple_GET_SIZE(tuple);
    tn_tensor **rows = count <= INT_MAX ? PyMem_New(tn_tensor *, count) : NULL;
    if (!rows)
        return PyErr_NoMemory();
    Py_ssize_t odd = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        rows[i] = tn_py_unwrap(PyTuple_GET_ITEM(tuple, i));
        if (!odd && !tn_ints_equal(tn_shape(rows[i]), tn_shape(rows[0])))
            odd = i;
    }
    PyObject *result =
        odd ? TN_PY_FAIL(TN_ERROR_SHAPE_MISMATCH, "asarray",
                         "the lists are ragged: item %zd has shape %s, but item 0 has %s", odd,
                         TN_SHAPE_TEXT(rows[odd]), TN_SHAPE_TEXT(rows[0]))
            : tn_py_result(tn_stack((tn_tensors){rows, (int)count}, 0));
    PyMem_Free(rows);
    return result;
}

static PyObject *from_python_values(PyObject *object, tn_dtype dtype, int depth);

/* Any other sequence is the stack of its items, which keeps their gradients. */
static PyObject *from_items(PyObject *sequence, tn_dtype dtype, int depth) {
    PyObject *items = PySequence_List(sequence);
    for (Py_ssize_t i = 0; items && i < PyList_GET_SIZE(items); i++) {
        PyObject *item = PyList_GET_ITEM(items, i);
        if (is_sequence(item))
            item = from_python_values(item, dtype, depth + 1);
        else if (dtype != TN_PY_NO_DTYPE)
            item = tn_py_asarray(item, dtype, TN_COPY_IF_NEEDED);
        else
            continue;
        if (!item || PyList_SetItem(items, i, item))
            Py_CLEAR(items);
    }
    if (items)
        Py_SETREF(items, tn_py_promote_all("asarray", items));
    if (items)
        Py_SETREF(items, stack(items));
    return items;
}

/* `object` lies inside `depth` other sequences. */
static PyObject *from_python_values(PyObject *object, tn_dtype dtype, int depth) {
    PyObject *nest = PyRange_Check(object) ? PySequence_List(object) : Py_NewRef(object);
    if (!nest)
        return NULL;
    survey found;
    found.dtype = TN_PY_NO_DTYPE;
    if (depth == TN_MAX_RANK || !guess_shape(nest, &found.shape))
        Py_SETREF(nest, TN_PY_FAIL(TN_ERROR_WRONG_RANK, "asarray",
                                   "the lists are nested more than %d deep", TN_MAX_RANK));
    else if (is_regular(nest, 0, &found))
        Py_SETREF(nest, from_scalars(nest, &found, dtype));
    else
        Py_SETREF(nest, from_items(nest, dtype, depth));
    if (nest && dtype != TN_PY_NO_DTYPE && tn_py_unwrap(nest)->dtype != dtype)
        Py_SETREF(nest, tn_py_cast("asarray", nest, dtype));
    return nest;
}

static PyObject *from_array_method(PyObject *object, bool may_copy) {
    PyObject *array = PyObject_CallMethod(object, "__array__", NULL);
    if (array)
        Py_SETREF(array, tn_py_from_buffer(array, may_copy));
    return array;
}

/* Another library's array, over its memory where that is possible. */
static PyObject *from_foreign(PyObject *object, bool may_copy) {
    tn_copy_policy copy = may_copy ? TN_COPY_IF_NEEDED : TN_COPY_NEVER;
    if (PyObject_CheckBuffer(object)) {
        PyObject *tensor = tn_py_from_buffer(object, may_copy);
        /* JAX has no buffer for bfloat16, but DLPack does. */
        if (tensor || !PyErr_ExceptionMatches(PyExc_BufferError))
            return tensor;
        PyErr_Clear();
    }
    if (PyObject_HasAttrString(object, "__dlpack__"))
        return tn_py_from_dlpack(object, copy);
    if (tn_py_is_array_like(object))
        return from_array_method(object, may_copy);
    return PyErr_Format(PyExc_TypeError,
                        "asarray: expected an array, a number or nested lists, not %.100s",
                        Py_TYPE(object)->tp_name);
}

static PyObject *refuse_copy(void) {
    return TN_PY_FAIL(TN_ERROR_BAD_ARGUMENT, "asarray", "this needs a copy, but copy is False");
}

static PyObject *copy_of(tn_tensor *t) {
    PyThreadState *paused = tn_py_pause(t->count);
    tn_tensor *result = tn_copy(t);
    tn_py_resume(paused);
    return tn_py_result(result);
}

PyObject *tn_py_asarray(PyObject *object, tn_dtype dtype, tn_copy_policy copy) {
    bool is_new = !Py_IS_TYPE(object, tn_py_tensor_type) && is_python_value(object);
    if (is_new && copy == TN_COPY_NEVER)
        return refuse_copy();
    PyObject *tensor = is_new                    ? from_python_values(object, dtype, 0)
                       : tn_py_is_tensor(object) ? Py_NewRef(object)
                                                 : from_foreign(object, copy != TN_COPY_NEVER);
    if (tensor && dtype != TN_PY_NO_DTYPE && dtype != tn_py_unwrap(tensor)->dtype)
        Py_SETREF(tensor,
                  copy == TN_COPY_NEVER ? refuse_copy() : tn_py_cast("asarray", tensor, dtype));
    else if (tensor && copy == TN_COPY_ALWAYS && !is_new)
        Py_SETREF(tensor, copy_of(tn_py_unwrap(tensor)));
    return tensor;
}

PyObject *tn_py_as_indices(PyObject *object) {
    PyObject *tensor = tn_py_asarray(object, TN_PY_NO_DTYPE, TN_COPY_IF_NEEDED);
    if (tensor && tn_py_unwrap(tensor)->count == 0 && is_sequence(object))
        Py_SETREF(tensor, tn_py_cast("index", tensor, TN_I64));
    return tensor;
}

PyObject *tn_py_as_source(const char *op, PyObject *object, tn_dtype dtype) {
    if (is_python_value(object))
        return tn_py_asarray(object, dtype, TN_COPY_IF_NEEDED);
    PyObject *source = tn_py_asarray(object, TN_PY_NO_DTYPE, TN_COPY_IF_NEEDED);
    if (!source)
        return NULL;
    tn_dtype given = tn_py_unwrap(source)->dtype;
    if (tn_isdtype(given, TN_KIND_COMPLEX) && !tn_isdtype(dtype, TN_KIND_COMPLEX))
        Py_SETREF(source, TN_PY_FAIL(TN_ERROR_DTYPE_MISMATCH, op,
                                     "%s cannot be written into %s; take its real part",
                                     tn_py_dtype_name(given), tn_py_dtype_name(dtype)));
    else if (given != dtype)
        Py_SETREF(source, tn_py_cast(op, source, dtype));
    return source;
}
