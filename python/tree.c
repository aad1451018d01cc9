/* Takes the tensors out of nested dictionaries, lists and tuples, and puts others in. */
#include "transforms.h"

enum { KIND, KEYS, CHILDREN }; /* the places in a branch of a structure */

static bool is_default_dict(PyTypeObject *type) {
    return strcmp(type->tp_name, "collections.defaultdict") == 0;
}

/* What `load` gives, which differs from a dictionary only in its errors. */
static bool is_loaded_dict(PyObject *node) {
    return strcmp(Py_TYPE(node)->tp_name, "TenonDict") == 0;
}

/* Other subclasses may hold more than their items, so they are not taken apart. */
static bool is_mapping(PyObject *node) {
    return PyDict_Check(node) && (PyDict_CheckExact(node) || PyODict_CheckExact(node) ||
                                  is_default_dict(Py_TYPE(node)) || is_loaded_dict(node));
}

static bool is_sequence(PyObject *node) {
    return PyTuple_CheckExact(node) || PyList_CheckExact(node) ||
           (PyTuple_Check(node) && PyObject_HasAttrString(node, "_make"));
}

/* A default dictionary has its factory after its keys. */
static PyObject *keys_of(PyObject *mapping) {
    if (PyDict_CheckExact(mapping) && PyDict_GET_SIZE(mapping) == 0)
        return PyTuple_New(0);
    PyObject *keys = PyMapping_Keys(mapping);
    if (keys && !PyDict_CheckExact(mapping) && is_default_dict(Py_TYPE(mapping))) {
        PyObject *factory = PyObject_GetAttrString(mapping, "default_factory");
        if (!factory || PyList_Append(keys, factory))
            Py_CLEAR(keys);
        Py_XDECREF(factory);
    }
    if (keys)
        Py_SETREF(keys, PyList_AsTuple(keys));
    return keys;
}

static PyObject *structure_of(PyObject *node, PyObject *leaves, bool for_compile);

/* Consumes `keys` and `children`, either of which may be NULL after an error. */
static PyObject *branch_of(PyObject *node, PyObject *keys, PyObject *children, PyObject *leaves,
                           bool for_compile) {
    Py_ssize_t count = children ? PySequence_Fast_GET_SIZE(children) : 0;
    PyObject *branch = keys && children ? PyTuple_New(CHILDREN + count) : NULL;
    if (branch) {
        bool is_plain = PyDict_CheckExact(node) || (keys != Py_None && is_loaded_dict(node));
        PyTuple_SET_ITEM(branch, KIND, Py_NewRef(is_plain ? &PyDict_Type : Py_TYPE(node)));
        PyTuple_SET_ITEM(branch, KEYS, Py_NewRef(keys));
    }
    for (Py_ssize_t i = 0; branch && i < count; i++) {
        PyObject *child = structure_of(PySequence_Fast_GET_ITEM(children, i), leaves, for_compile);
        if (child)
            PyTuple_SET_ITEM(branch, CHILDREN + i, child);
        else
            Py_CLEAR(branch);
    }
    Py_XDECREF(keys);
    Py_XDECREF(children);
    return branch;
}

static PyObject *structure_of(PyObject *node, PyObject *leaves, bool for_compile) {
    bool is_tensor = for_compile ? Py_IS_TYPE(node, tn_py_tensor_type) : tn_py_is_tensor(node);
    if (is_tensor || (for_compile && (PyFloat_Check(node) || tn_py_is_float_input(node))))
        return PyList_Append(leaves, node)
                   ? NULL
                   : PyTuple_Pack(1, is_tensor ? tn_py_tensor_type : &PyFloat_Type);
    bool has_keys = is_mapping(node);
    if (!has_keys && !is_sequence(node))
        return Py_NewRef(node);
    if (Py_EnterRecursiveCall(" in nested arguments or results"))
        return NULL;
    PyObject *keys = has_keys ? keys_of(node) : Py_NewRef(Py_None);
    PyObject *children = !keys ? NULL : has_keys ? PyMapping_Values(node) : PySequence_Tuple(node);
    PyObject *branch = branch_of(node, keys, children, leaves, for_compile);
    Py_LeaveRecursiveCall();
    return branch;
}

PyObject *tn_py_flatten(PyObject *tree, bool for_compile) {
    PyObject *leaves = PyList_New(0);
    PyObject *structure = leaves ? structure_of(tree, leaves, for_compile) : NULL;
    PyObject *both = structure ? PyTuple_Pack(2, leaves, structure) : NULL;
    Py_XDECREF(leaves);
    Py_XDECREF(structure);
    return both;
}

static PyObject *make_mapping(PyObject *kind, PyObject *keys, PyObject *values) {
    Py_ssize_t count = PyList_GET_SIZE(values);
    PyObject *mapping = PyTuple_GET_SIZE(keys) > count
                            ? PyObject_CallOneArg(kind, PyTuple_GET_ITEM(keys, count))
                            : PyObject_CallNoArgs(kind);
    for (Py_ssize_t i = 0; mapping && i < count; i++)
        if (PyObject_SetItem(mapping, PyTuple_GET_ITEM(keys, i), PyList_GET_ITEM(values, i)))
            Py_CLEAR(mapping);
    return mapping;
}

static PyObject *make_branch(PyObject *kind, PyObject *keys, PyObject *children) {
    if (keys != Py_None)
        return make_mapping(kind, keys, children);
    if (kind == (PyObject *)&PyList_Type)
        return Py_NewRef(children);
    return kind == (PyObject *)&PyTuple_Type ? PyList_AsTuple(children)
                                             : PyObject_CallMethod(kind, "_make", "(O)", children);
}

static PyObject *fill(PyObject *structure, PyObject *leaves) {
    if (!PyTuple_CheckExact(structure))
        return Py_NewRef(structure);
    Py_ssize_t count = PyTuple_GET_SIZE(structure) - CHILDREN;
    if (count < 0) {
        PyObject *leaf = PyIter_Next(leaves);
        return leaf || PyErr_Occurred() ? leaf : PyErr_Format(PyExc_ValueError, "too few leaves");
    }
    PyObject *children = PyList_New(count);
    for (Py_ssize_t i = 0; children && i < count; i++) {
        PyObject *child = fill(PyTuple_GET_ITEM(structure, CHILDREN + i), leaves);
        if (child)
            PyList_SET_ITEM(children, i, child);
        else
            Py_CLEAR(children);
    }
    if (children)
        Py_SETREF(children, make_branch(PyTuple_GET_ITEM(structure, KIND),
                                        PyTuple_GET_ITEM(structure, KEYS), children));
    return children;
}

PyObject *tn_py_unflatten(PyObject *structure, PyObject *leaves) {
    PyObject *iterator = PyObject_GetIter(leaves);
    PyObject *tree = iterator ? fill(structure, iterator) : NULL;
    Py_XDECREF(iterator);
    return tree;
}
