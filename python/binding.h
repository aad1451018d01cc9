/* What all files of the Python module share: tensors, dtypes and errors as Python objects.
 *
 * Unless it says otherwise, a function here needs the GIL. One that returns an object gives a new
 * reference, or NULL with an exception set; one that returns an int gives 0, or -1 likewise.
 * Python may be running inside a C scope, so every result of the library goes through tn_claim, and
 * every error is cleared as it is raised. */
#ifndef TN_PYTHON_BINDING_H
#define TN_PYTHON_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "core/tensor.h"
#include "core/thread.h"

#include <tenon/tenon.h>

#define TN_PY_NO_DTYPE TN_DTYPE_COUNT

/* From this many elements on, work is done without the GIL. */
#define TN_PY_LONG_WORK 32768

/* tensor.c */

typedef struct {
    PyObject ob_base;
    tn_tensor *tensor;
    PyObject *weak_references;
    bool has_hooks; /* or has had; the cycle collector tracks no other plain tensor */
} tn_py_tensor;

extern PyTypeObject *tn_py_tensor_type;

/* Whether its class is Tensor or a child of that, such as Parameter. It makes no call. */
static inline bool tn_py_is_plainly_tensor(PyObject *object) {
    return Py_IS_TYPE(object, tn_py_tensor_type) || Py_TYPE(object)->tp_base == tn_py_tensor_type;
}

static inline bool tn_py_is_tensor(PyObject *object) {
    return tn_py_is_plainly_tensor(object) || PyType_IsSubtype(Py_TYPE(object), tn_py_tensor_type);
}

/* The tensor in a Tensor, lent. */
static inline tn_tensor *tn_py_unwrap(PyObject *tensor) {
    return ((tn_py_tensor *)tensor)->tensor;
}

/* The one Tensor that stands for `owned`, whose reference it consumes. An error is raised. */
PyObject *tn_py_wrap(tn_tensor *owned);

/* tn_py_wrap for the result of the latest call. */
static inline PyObject *tn_py_result(tn_tensor *result) {
    return tn_py_wrap(tn_this_thread.depth ? tn_claim(result) : result);
}

int tn_py_init_tensor(PyObject *module);
/* Once the methods are in place, has bool(), float() and their like skip looking them up. */
void tn_py_shorten_conversions(void);

/* errors.c */

/* Raises tn_last_error as the usual exception, and returns NULL. */
PyObject *tn_py_raise(void);
/* The same for an error tensor, which it consumes, as `type` unless that is NULL. */
PyObject *tn_py_raise_as(tn_tensor *owned, PyObject *type);
/* Raises an error of the binding's own, with a code like any other, and returns NULL. */
#define TN_PY_FAIL(code, op, ...) (tn_fail(code, op, __VA_ARGS__), tn_py_raise())
/* Turns the exception that a callback left into an error, which tn_py_raise turns back. */
tn_status tn_py_catch(const char *op);
/* Calls `release` with the GIL, from any thread, unless the interpreter is gone. */
void tn_py_release_with_gil(void (*release)(void *), void *context);
/* Py_DECREF in that way. */
void tn_py_release_object(void *object);

int tn_py_init_errors(PyObject *module);

/* dtype.c */

/* The dtype object, lent. */
PyObject *tn_py_dtype(tn_dtype dtype);
/* The name in Python: "float32". */
const char *tn_py_dtype_name(tn_dtype dtype);
/* Whether `object` is one of those objects. */
bool tn_py_is_dtype(PyObject *object);
/* Reads a dtype object, a Python type, a name or a NumPy dtype; TN_PY_NO_DTYPE if it is none. */
tn_dtype tn_py_as_dtype(PyObject *object);
/* A string's UTF-8, lent. NULL after raising, as it does if the string holds a 0. */
const char *tn_py_text(PyObject *string);
/* Reads a device, which in Python is its name. */
int tn_py_as_device(const char *op, PyObject *name, tn_device *device);

int tn_py_init_dtypes(PyObject *module);

/* numbers.c */

/* What stands for a float argument while a compiled function is recorded: see tenon/_floats.py. */
extern PyTypeObject *tn_py_float_input_type;

static inline bool tn_py_is_float_input(PyObject *object) {
    return Py_IS_TYPE(object, tn_py_float_input_type);
}

/* Reads an exact int of up to 30 bits, which most are, or returns false. It never raises. */
static inline bool tn_py_read_small_int(PyObject *object, int64_t *value) {
    if (!PyLong_CheckExact(object))
        return false;
#if PY_VERSION_HEX >= 0x030c0000
    if (!PyUnstable_Long_IsCompact((PyLongObject *)object))
        return false;
    *value = PyUnstable_Long_CompactValue((PyLongObject *)object);
    return true;
#else
    int overflow;
    *value = PyLong_AsLongAndOverflow(object, &overflow);
    return !overflow && *value > -(1 << 30) && *value < 1 << 30;
#endif
}

/* The dtype that a Python bool, int, float or complex has by default; else TN_PY_NO_DTYPE. */
tn_dtype tn_py_scalar_dtype(PyObject *object);
/* Reads such a scalar. An int beyond 64 bits overflows an integer `dtype`, and else is a float. */
int tn_py_as_number(PyObject *scalar, tn_dtype dtype, tn_number *number);
/* An element of `dtype` as a Python scalar. */
PyObject *tn_py_number(tn_number number, tn_dtype dtype);
PyObject *tn_py_int_tuple(tn_ints ints);

/* convert.c */

/* Whether tn_py_asarray knows what to do with `object`. */
bool tn_py_is_array_like(PyObject *object);
/* Any array, number or nested sequence as a Tensor, in `dtype` unless that is TN_PY_NO_DTYPE. */
PyObject *tn_py_asarray(PyObject *object, tn_dtype dtype, tn_copy_policy copy);
/* The same for indices, where an empty list holds integers. */
PyObject *tn_py_as_indices(PyObject *object);
/* The same for values that are about to be written, of which no imaginary part may be dropped. */
PyObject *tn_py_as_source(const char *op, PyObject *object, tn_dtype dtype);

/* promote.c */

/* The operands seen so far. A scalar takes the dtype of the others, unless it is a higher kind. */
typedef struct {
    tn_dtype dtype, scalar;
} tn_py_promotion;
#define TN_PY_NO_OPERANDS ((tn_py_promotion){TN_PY_NO_DTYPE, TN_PY_NO_DTYPE})

/* Adds a Tensor, a dtype or a Python scalar. */
int tn_py_promote(const char *op, tn_py_promotion *promotion, PyObject *operand);
tn_dtype tn_py_promoted(tn_py_promotion promotion);
/* 0 for bool, 1 for integers, 2 for floats and 3 for complex dtypes. */
int tn_py_kind_rank(tn_dtype dtype);
/* A Tensor or a Python scalar as a Tensor of `dtype`. */
PyObject *tn_py_cast(const char *op, PyObject *operand, tn_dtype dtype);
/* A tuple of the arrays and scalars in `iterable`, as Tensors of their common dtype. */
PyObject *tn_py_promote_all(const char *op, PyObject *iterable);

/* buffer.c */

int tn_py_get_buffer(PyObject *self, Py_buffer *view, int flags);
void tn_py_release_buffer(PyObject *self, Py_buffer *view);
/* A Tensor over the object's buffer, or over a copy if that is needed and `may_copy`. */
PyObject *tn_py_from_buffer(PyObject *object, bool may_copy);

/* dlpack.c */

/* A Tensor from a capsule, or from an object that has __dlpack__. */
PyObject *tn_py_from_dlpack(PyObject *object, tn_copy_policy copy);

/* index.c: self[object] */

PyObject *tn_py_get_item(PyObject *self, PyObject *object);
int tn_py_set_item(PyObject *self, PyObject *object, PyObject *value);

/* operators.c: ends with a zero slot. */
extern const PyType_Slot tn_py_operator_slots[];

/* Gives up the GIL if `work` elements are many, until tn_py_resume. */
static inline PyThreadState *tn_py_pause(int64_t work) {
    return work >= TN_PY_LONG_WORK ? PyEval_SaveThread() : NULL;
}

static inline void tn_py_resume(PyThreadState *paused) {
    if (paused)
        PyEval_RestoreThread(paused);
}

#endif
