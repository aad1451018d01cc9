/* The buffer protocol, both ways: this is how NumPy and Tenon share memory. */
#include "binding.h"

#include "graph/op.h"
#include "graph/place.h"
#include "io/loan.h"

_Static_assert(sizeof(long) == 8 && sizeof(Py_ssize_t) == 8, "the formats assume 64-bit Unix");

static const char *const formats[TN_DTYPE_COUNT] = {"?", "b", "h",  "i", "l", "B",  "H", "I",
                                                    "L", "e", NULL, "f", "d", "Zf", "Zd"};

typedef struct {
    tn_loan loan;
    Py_ssize_t sizes[]; /* the shape, and then the strides in bytes */
} lent_buffer;

static int refuse(const char *reason) {
    PyErr_Format(PyExc_BufferError, "the tensor has no such buffer: %s", reason);
    return -1;
}

/* A conjugated view is lent as a copy, and read-only, since a write to that would be lost. */
static int lend(tn_loan *loan, tn_tensor *t) {
    tn_scope_begin();
    if (!tn_check_readable("buffer", t) && !tn_reach_from_host("buffer", t)) {
        tn_tensor *plain = t->conj ? tn_copy(tn_detach(t)) : t;
        if (t->conj && !plain->error)
            plain->storage->read_only = true;
        if (!plain->error)
            tn_loan_begin(loan, plain);
    }
    return tn_scope_end() ? (tn_py_raise(), -1) : 0;
}

static bool asks_for(int flags, int request) {
    return (flags & request) == request;
}

static int check_request(const Py_buffer *view, int flags) {
    if (asks_for(flags, PyBUF_WRITABLE) && view->readonly)
        return refuse("it is read-only, or autograd needs its values");
    bool row_major = asks_for(flags, PyBUF_C_CONTIGUOUS) || !asks_for(flags, PyBUF_STRIDES);
    if ((row_major && !PyBuffer_IsContiguous(view, 'C')) ||
        (asks_for(flags, PyBUF_F_CONTIGUOUS) && !PyBuffer_IsContiguous(view, 'F')) ||
        (asks_for(flags, PyBUF_ANY_CONTIGUOUS) && !PyBuffer_IsContiguous(view, 'A')))
        return refuse("it is not contiguous");
    return 0;
}

static void describe(Py_buffer *view, lent_buffer *lent) {
    const tn_tensor *t = lent->loan.view;
    Py_ssize_t size = tn_itemsize(t->dtype);
    *view = (Py_buffer){.buf = t->count ? tn_address(t) : t->storage->data,
                        .len = t->count * size,
                        .itemsize = size,
                        .readonly = !lent->loan.writable,
                        .ndim = t->rank,
                        .format = (char *)formats[t->dtype],
                        .shape = t->rank ? lent->sizes : NULL,
                        .strides = t->rank ? lent->sizes + t->rank : NULL,
                        .internal = lent};
    for (int i = 0; i < t->rank; i++) {
        lent->sizes[i] = t->shape[i];
        lent->sizes[t->rank + i] = (Py_ssize_t)((size_t)t->strides[i] * (size_t)size);
    }
}

int tn_py_get_buffer(PyObject *self, Py_buffer *view, int flags) {
    tn_tensor *t = tn_py_unwrap(self);
    view->obj = NULL;
    if (!formats[t->dtype] && asks_for(flags, PyBUF_FORMAT))
        return refuse("bfloat16 has no format; convert it with astype");
    lent_buffer *lent = PyMem_Malloc(sizeof *lent + 2 * (size_t)t->rank * sizeof(Py_ssize_t));
    if (!lent)
        return PyErr_NoMemory(), -1;
    if (lend(&lent->loan, t))
        return PyMem_Free(lent), -1;
    describe(view, lent);
    if (check_request(view, flags))
        return tn_py_release_buffer(self, view), -1;
    if (!asks_for(flags, PyBUF_FORMAT))
        view->format = NULL;
    if (!asks_for(flags, PyBUF_STRIDES))
        view->strides = NULL;
    if (!asks_for(flags, PyBUF_ND)) {
        view->shape = NULL;
        view->ndim = 1;
    }
    view->obj = Py_NewRef(self);
    return 0;
}

void tn_py_release_buffer(PyObject *Py_UNUSED(self), Py_buffer *view) {
    lent_buffer *lent = view->internal;
    tn_loan_end(&lent->loan);
    PyMem_Free(lent);
}

static unsigned kinds_of_format(const char *code) {
    if (strcmp(code, "Zf") == 0 || strcmp(code, "Zd") == 0)
        return TN_KIND_COMPLEX;
    if (strlen(code) != 1)
        return 0;
    return *code == '?'              ? TN_KIND_BOOL
           : strchr("bhilqn", *code) ? TN_KIND_SIGNED
           : strchr("BHILQN", *code) ? TN_KIND_UNSIGNED
           : strchr("efd", *code)    ? TN_KIND_FLOAT
                                     : 0;
}

/* The width of a letter depends on the prefix, so the item size decides. Hosts are little-endian.
 */
static tn_dtype read_format(const Py_buffer *view, bool *swapped) {
    const char *code = view->format ? view->format : "B";
    *swapped = (*code == '>' || *code == '!') && view->itemsize > 1;
    unsigned kinds = kinds_of_format(code + (*code && strchr("@=<>!^", *code)));
    tn_dtype dtype = 0;
    while (dtype < TN_DTYPE_COUNT &&
           !(tn_isdtype(dtype, kinds) && tn_itemsize(dtype) == view->itemsize))
        dtype++;
    return dtype;
}

static void free_view(void *view) {
    PyBuffer_Release(view);
    PyMem_Free(view);
}

static void release_view(void *view) {
    tn_py_release_with_gil(free_view, view);
}

/* Gives the strides in elements; false if a tensor cannot address the buffer. */
static bool is_addressable(const Py_buffer *view, tn_dtype dtype, int64_t *strides) {
    for (int i = 0; view->strides && i < view->ndim; i++) {
        if (view->shape[i] > 1 && view->strides[i] % view->itemsize)
            return false;
        strides[i] = view->strides[i] / view->itemsize;
    }
    return (uintptr_t)view->buf % (uintptr_t)tn_itemsize(tn_real_dtype(dtype)) == 0;
}

/* Consumes `view`. */
static tn_tensor *import(Py_buffer *view, bool may_copy) {
    bool swapped;
    tn_dtype dtype = read_format(view, &swapped);
    tn_ints shape = {view->shape, view->ndim};
    int64_t strides[TN_MAX_RANK];
    tn_tensor *result;
    if (dtype == TN_PY_NO_DTYPE)
        result = tn_error_tensor(TN_ERROR_UNSUPPORTED_DTYPE, "asarray",
                                 "no dtype has the buffer format '%s'", view->format);
    else if (tn_check_rank("asarray", view->ndim))
        result = tn_failure();
    else if (!swapped && is_addressable(view, dtype, strides) &&
             !(view->readonly && !view->ndim && may_copy))
        return tn_claim(
            tn_wrap(view->buf, shape, dtype,
                    TN_WRAP(.strides = view->strides ? strides : NULL, .read_only = view->readonly,
                            .release = release_view, .context = view)));
    else if (may_copy) /* NumPy's scalars come here too, so that the tensor can be written */
        result = tn_copy_foreign("asarray", view->buf, shape, view->strides, dtype, swapped);
    else
        result = tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "asarray",
                                 "%s memory needs a copy, but copy is False",
                                 swapped ? "big-endian" : "misaligned");
    tn_claim(result);
    free_view(view);
    return result;
}

PyObject *tn_py_from_buffer(PyObject *object, bool may_copy) {
    Py_buffer *view = PyMem_Malloc(sizeof *view);
    if (!view)
        return PyErr_NoMemory();
    if (PyObject_GetBuffer(object, view, PyBUF_RECORDS_RO) == 0)
        return tn_py_wrap(import(view, may_copy));
    PyMem_Free(view);
    return NULL;
}
