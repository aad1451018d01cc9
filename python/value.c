/* Nested values as Python's dictionaries, lists, tuples and plain values, and back. */
#include "adapters.h"

#include "io/value.h"

static tn_value *caught(void) {
    tn_py_catch("save");
    return NULL;
}

static tn_value *pack_bytes(tn_value_kind kind, PyObject *owned) {
    if (!owned)
        return caught();
    tn_value *value =
        tn_value_from_bytes(kind, PyBytes_AS_STRING(owned), (size_t)PyBytes_GET_SIZE(owned));
    Py_DECREF(owned);
    return value;
}

/* Calls int.to_bytes or int.from_bytes, for little-endian two's complement. */
static PyObject *convert_long(const char *method, PyObject *arguments) {
    PyObject *function =
        arguments ? PyObject_GetAttrString((PyObject *)&PyLong_Type, method) : NULL;
    PyObject *keywords =
        function ? Py_BuildValue("{s:s,s:O}", "byteorder", "little", "signed", Py_True) : NULL;
    PyObject *result = keywords ? PyObject_Call(function, arguments, keywords) : NULL;
    Py_XDECREF(function);
    Py_XDECREF(keywords);
    Py_XDECREF(arguments);
    return result;
}

static tn_value *pack_integer(PyObject *object) {
    int overflow;
    long long small = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (!overflow)
        return tn_value_from_number(tn_int(small));
    PyObject *bits = PyObject_CallMethod(object, "bit_length", NULL);
    PyObject *arguments = bits ? Py_BuildValue("On", object, PyLong_AsSsize_t(bits) / 8 + 1) : NULL;
    Py_XDECREF(bits);
    return pack_bytes(TN_VALUE_LONG, convert_long("to_bytes", arguments));
}

static tn_value *pack_dict(PyObject *object, PyObject *quantized) {
    tn_value *dict = tn_value_new(TN_VALUE_DICT);
    PyObject *key, *item;
    for (Py_ssize_t place = 0; dict && PyDict_Next(object, &place, &key, &item);) {
        tn_value *packed_key = tn_py_pack(key, quantized);
        if (!packed_key || tn_value_set_item(dict, packed_key, tn_py_pack(item, quantized)))
            return NULL;
    }
    return dict;
}

static tn_value *pack_sequence(PyObject *object, PyObject *quantized) {
    tn_value *list = tn_value_new(PyList_Check(object) ? TN_VALUE_LIST : TN_VALUE_TUPLE);
    for (Py_ssize_t i = 0; list && i < PySequence_Fast_GET_SIZE(object); i++)
        if (tn_value_append(list, tn_py_pack(PySequence_Fast_GET_ITEM(object, i), quantized)))
            return NULL;
    return list;
}

static tn_value *pack_quantized(PyObject *pair) {
    PyObject *blocks;
    const char *name;
    if (!PyArg_ParseTuple(pair, "O!s:Quantized", tn_py_tensor_type, &blocks, &name))
        return caught();
    if (tn_quant_named(name))
        return tn_value_from_quantized(tn_py_unwrap(blocks), tn_quant_named(name));
    tn_fail(TN_ERROR_BAD_ARGUMENT, "save", "\"%s\" is no quantized format", name);
    return NULL;
}

tn_value *tn_py_pack(PyObject *object, PyObject *quantized) {
    if (tn_py_is_tensor(object))
        return tn_value_from_tensor(tn_py_unwrap(object));
    if (object == Py_None)
        return tn_value_new(TN_VALUE_NONE);
    if (PyBool_Check(object))
        return tn_value_from_bool(object == Py_True);
    if (PyLong_Check(object))
        return pack_integer(object);
    if (PyFloat_Check(object))
        return tn_value_from_number(tn_float(PyFloat_AS_DOUBLE(object)));
    if (PyComplex_Check(object))
        return tn_value_from_number(
            tn_complex_number(PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object)));
    if (PyUnicode_Check(object))
        return pack_bytes(TN_VALUE_TEXT, PyUnicode_AsUTF8String(object));
    if (PyBytes_Check(object))
        return pack_bytes(TN_VALUE_BYTES, Py_NewRef(object));
    if (Py_IS_TYPE(object, (PyTypeObject *)quantized))
        return pack_quantized(object);
    if (PyDict_Check(object))
        return pack_dict(object, quantized);
    if (PyList_Check(object) || PyTuple_Check(object))
        return pack_sequence(object, quantized);
    tn_fail(TN_ERROR_UNEXPECTED_DTYPE, "save", "a %s cannot be saved", Py_TYPE(object)->tp_name);
    return NULL;
}

static PyObject *unpack_container(const tn_value *value, PyObject *quantized, PyObject *make_dict) {
    bool is_dict = tn_value_kind_of(value) == TN_VALUE_DICT;
    PyObject *container = is_dict ? PyObject_CallNoArgs(make_dict) : PyList_New(0);
    for (int i = 0; container && i < tn_value_count(value); i++) {
        PyObject *key = tn_py_unpack(tn_value_key_at(value, i), quantized, make_dict);
        PyObject *item = key ? tn_py_unpack(tn_value_at(value, i), quantized, make_dict) : NULL;
        if (!item ||
            (is_dict ? PyDict_SetItem(container, key, item) : PyList_Append(container, item)))
            Py_CLEAR(container);
        Py_XDECREF(key);
        Py_XDECREF(item);
    }
    if (container && tn_value_kind_of(value) == TN_VALUE_TUPLE)
        Py_SETREF(container, PyList_AsTuple(container));
    return container;
}

static PyObject *unpack_bytes(const tn_value *value) {
    size_t bytes;
    const char *data = tn_value_bytes(value, &bytes);
    if (tn_value_kind_of(value) == TN_VALUE_TEXT)
        return PyUnicode_DecodeUTF8(data, (Py_ssize_t)bytes, "surrogateescape");
    if (tn_value_kind_of(value) == TN_VALUE_BYTES)
        return PyBytes_FromStringAndSize(data, (Py_ssize_t)bytes);
    return convert_long("from_bytes", Py_BuildValue("(y#)", data, (Py_ssize_t)bytes));
}

PyObject *tn_py_unpack(const tn_value *value, PyObject *quantized, PyObject *make_dict) {
    switch (tn_value_kind_of(value)) {
    case TN_VALUE_NONE:
        Py_RETURN_NONE;
    case TN_VALUE_BOOL:
    case TN_VALUE_NUMBER:
        return tn_py_number(tn_value_number(value), tn_number_dtype(value));
    case TN_VALUE_TEXT:
    case TN_VALUE_BYTES:
    case TN_VALUE_LONG:
        return unpack_bytes(value);
    case TN_VALUE_TENSOR:
        if (!tn_value_quant(value))
            return tn_py_result(tn_value_tensor(value));
        return PyObject_CallFunction(quantized, "Ns", tn_py_result(tn_value_tensor(value)),
                                     tn_quant_name(tn_value_quant(value)));
    default:
        return unpack_container(value, quantized, make_dict);
    }
}

static tn_status add_name(tn_names *names, PyObject *bytes) {
    const char *name = PyBytes_AsString(bytes);
    if (!name)
        return tn_py_catch("load");
    return tn_names_find(names, name) < 0 ? tn_names_add(names, name) : TN_OK;
}

tn_status tn_py_fail_missing(const char *path, PyObject *name, PyObject *known) {
    const char *text = PyBytes_AsString(name);
    tn_status status = text ? TN_OK : tn_py_catch("load");
    tn_names names = {0};
    for (Py_ssize_t i = 0; !status && i < PyList_Size(known); i++)
        status = add_name(&names, PyList_GET_ITEM(known, i));
    if (!status) {
        tn_fail_unknown_name("load", "item", text, &names);
        status = tn_add_context("%s", path);
    }
    tn_names_free(&names);
    return status;
}

PyObject *tn_py_tensor_infos(const tn_reader *reader) {
    PyObject *list = PyList_New(tn_reader_count(reader));
    const tn_tensor_info *info;
    for (int i = 0; list && (info = tn_reader_at(reader, i)); i++) {
        PyObject *row =
            Py_BuildValue("yNyO", info->name, tn_py_int_tuple(info->shape), info->stored,
                          info->supported ? tn_py_dtype(info->dtype) : Py_None);
        if (row)
            PyList_SET_ITEM(list, i, row);
        else
            Py_CLEAR(list);
    }
    return list;
}
