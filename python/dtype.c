/* Dtypes and devices. There is one object for each dtype, such as tenon.float32. */
#include "binding.h"

typedef struct {
    PyObject ob_base;
    tn_dtype dtype;
} dtype_object;

static const char *const names[TN_DTYPE_COUNT] = {
    "bool",   "int8",    "int16",    "int32",   "int64",   "uint8",     "uint16",    "uint32",
    "uint64", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"};

static dtype_object objects[TN_DTYPE_COUNT];

static tn_dtype dtype_of(PyObject *self) {
    return ((dtype_object *)self)->dtype;
}

static PyObject *show(PyObject *self) {
    return PyUnicode_FromFormat("tenon.%s", names[dtype_of(self)]);
}

static PyObject *get_name(PyObject *self, void *Py_UNUSED(closure)) {
    return PyUnicode_FromString(names[dtype_of(self)]);
}

static PyObject *get_module(PyObject *Py_UNUSED(self), void *Py_UNUSED(closure)) {
    return PyUnicode_FromString("tenon");
}

static PyObject *get_itemsize(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLongLong(tn_itemsize(dtype_of(self)));
}

static PyObject *get_is_kind(PyObject *self, void *kinds) {
    return PyBool_FromLong(tn_isdtype(dtype_of(self), *(const unsigned *)kinds));
}

static PyObject *reduce(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return get_name(self, NULL);
}

static PyGetSetDef attributes[] = {
    {"name", get_name, NULL, "The name, such as 'float32'.", NULL},
    {"itemsize", get_itemsize, NULL, "Bytes in one element.", NULL},
    {"is_floating_point", get_is_kind, NULL, "Whether it is a real floating-point dtype.",
     &(unsigned){TN_KIND_FLOAT}},
    {"is_complex", get_is_kind, NULL, "Whether it is complex.", &(unsigned){TN_KIND_COMPLEX}},
    {"__module__", get_module, NULL, NULL, NULL},
    {0}};

static PyMethodDef methods[] = {{"__reduce__", reduce, METH_NOARGS, NULL}, {0}};

static PyTypeObject dtype_type = {.ob_base = {PyObject_HEAD_INIT(NULL) 0},
                                  .tp_name = "tenon.dtype",
                                  .tp_doc = "The type of a tensor's elements.",
                                  .tp_basicsize = sizeof(dtype_object),
                                  .tp_flags = Py_TPFLAGS_DEFAULT,
                                  .tp_repr = show,
                                  .tp_getset = attributes,
                                  .tp_methods = methods};

PyObject *tn_py_dtype(tn_dtype dtype) {
    return &objects[dtype].ob_base;
}

const char *tn_py_dtype_name(tn_dtype dtype) {
    return names[dtype];
}

bool tn_py_is_dtype(PyObject *object) {
    return Py_IS_TYPE(object, &dtype_type);
}

static tn_dtype named(PyObject *name) {
    tn_dtype dtype = 0;
    while (dtype < TN_DTYPE_COUNT && PyUnicode_CompareWithASCIIString(name, names[dtype]) != 0)
        dtype++;
    return dtype;
}

tn_dtype tn_py_as_dtype(PyObject *object) {
    if (tn_py_is_dtype(object))
        return dtype_of(object);
    if (PyUnicode_Check(object))
        return named(object);
    if (object == (PyObject *)&PyLong_Type)
        return TN_I64;
    if (object == (PyObject *)&PyFloat_Type)
        return TN_F64;
    if (object == (PyObject *)&PyComplex_Type)
        return TN_C128;
    PyObject *name = PyObject_GetAttrString(object, PyType_Check(object) ? "__name__" : "name");
    tn_dtype dtype = name && PyUnicode_Check(name) ? named(name) : TN_PY_NO_DTYPE;
    Py_XDECREF(name);
    PyErr_Clear();
    return dtype;
}

const char *tn_py_text(PyObject *string) {
    Py_ssize_t size;
    const char *text = PyUnicode_AsUTF8AndSize(string, &size);
    if (!text || strlen(text) == (size_t)size)
        return text;
    PyErr_SetString(PyExc_ValueError, "embedded null character");
    return NULL;
}

int tn_py_as_device(const char *op, PyObject *name, tn_device *device) {
    const char *text = tn_py_text(name);
    if (!text)
        return -1;
    return tn_find_device(op, text, device) ? (tn_py_raise(), -1) : 0;
}

int tn_py_init_dtypes(PyObject *module) {
    int status = PyModule_AddType(module, &dtype_type);
    for (tn_dtype dtype = 0; status == 0 && dtype < TN_DTYPE_COUNT; dtype++) {
        objects[dtype].dtype = dtype;
        PyObject *object = PyObject_Init(tn_py_dtype(dtype), &dtype_type);
        status = PyModule_AddObjectRef(module, names[dtype], object);
    }
    return status;
}
