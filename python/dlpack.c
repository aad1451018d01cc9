/* DLPack's capsules. A consumer renames the capsule that it takes over. */
#include "adapters.h"

#include "io/dlpack.h"

#define VERSIONED "dltensor_versioned"
#define LEGACY "dltensor"

static void delete_export(void *managed, bool versioned) {
    if (versioned)
        ((DLManagedTensorVersioned *)managed)->deleter(managed);
    else
        ((DLManagedTensor *)managed)->deleter(managed);
}

static void delete_unused(PyObject *capsule) {
    bool versioned = PyCapsule_IsValid(capsule, VERSIONED);
    if (versioned || PyCapsule_IsValid(capsule, LEGACY))
        delete_export(PyCapsule_GetPointer(capsule, versioned ? VERSIONED : LEGACY), versioned);
}

static PyObject *raise_buffer_error(void) {
    bool is_memory = tn_last_error()->code == TN_ERROR_OUT_OF_MEMORY;
    return tn_py_raise_as(tn_claim(tn_failure()), is_memory ? NULL : PyExc_BufferError);
}

static PyObject *make_capsule(tn_tensor *t, tn_copy_policy copy, bool versioned, intptr_t stream) {
    void *managed = tn_export_dlpack(t, copy, versioned, stream);
    if (!managed)
        return raise_buffer_error();
    PyObject *capsule = PyCapsule_New(managed, versioned ? VERSIONED : LEGACY, delete_unused);
    if (!capsule)
        delete_export(managed, versioned);
    return capsule;
}

static int read_stream(tn_tensor *t, PyObject *given, intptr_t *stream) {
    *stream =
        given == Py_None ? TN_DL_DEFAULT_STREAM : PyNumber_AsSsize_t(given, PyExc_OverflowError);
    tn_device space = tn_device_of(t);
    if (PyErr_Occurred())
        return -1;
    if (given != Py_None && !tn_is_cuda(space) && space != TN_MANAGED)
        TN_PY_FAIL(TN_ERROR_BAD_ARGUMENT, "to_dlpack", "%s has no streams", tn_device_name(space));
    else if (*stream < TN_DL_NO_ORDER || *stream == TN_DL_ANY_STREAM)
        TN_PY_FAIL(TN_ERROR_BAD_ARGUMENT, "to_dlpack", "%lld is not a stream; the default one is 1",
                   (long long)*stream);
    return PyErr_Occurred() ? -1 : 0;
}

PyObject *tn_py_to_dlpack(tn_tensor *t, PyObject *stream, const int64_t *max_version,
                          const int64_t *device, tn_copy_policy copy) {
    bool versioned = max_version[0] >= TN_DL_MAJOR;
    intptr_t number;
    if (read_stream(t, stream, &number))
        return NULL;
    DLDevice own = tn_dlpack_device(tn_device_of(t));
    if (device[0] == TN_NONE || (device[0] == own.device_type && device[1] == own.device_id))
        return make_capsule(t, copy, versioned, number);
    if (device[0] != TN_DL_CPU || device[1] != 0 || copy == TN_COPY_NEVER) {
        tn_fail(TN_ERROR_NO_COMPATIBLE_DEVICE, "to_dlpack",
                "the tensor is not on device (%lld, %lld), and only a copy can go to the CPU",
                (long long)device[0], (long long)device[1]);
        return raise_buffer_error();
    }
    tn_scope_begin();
    tn_tensor *moved = tn_claim(tn_scope_end_with(tn_to(tn_detach(t), TN_CPU)));
    if (moved->error)
        return tn_py_raise_as(moved, NULL);
    PyObject *capsule = make_capsule(moved, TN_COPY_IF_NEEDED, versioned, number);
    tn_release(moved);
    return capsule;
}

PyObject *tn_py_dlpack_device(tn_tensor *t) {
    DLDevice device = tn_dlpack_device(tn_device_of(t));
    return Py_BuildValue("ii", device.device_type, device.device_id);
}

/* The options that ask a producer of CUDA memory to make our stream wait for it. */
static PyObject *stream_option(PyObject *producer) {
    if (!PyObject_HasAttrString(producer, "__dlpack_device__"))
        return PyDict_New();
    PyObject *device = PyObject_CallMethod(producer, "__dlpack_device__", NULL);
    int type, number;
    bool read = device && PyArg_Parse(device, "(ii)", &type, &number);
    Py_XDECREF(device);
    if (!read || type != TN_DL_CUDA || number < 0 || number >= TN_MAX_GPUS)
        return read ? PyDict_New() : NULL;
    void *stream = tn_cuda_stream(TN_CUDA + number);
    return stream ? Py_BuildValue("{sn}", "stream", (Py_ssize_t)stream) : raise_buffer_error();
}

/* A producer from before DLPack 1 takes only the stream. */
static PyObject *ask_for_capsule(PyObject *producer, tn_copy_policy copy) {
    PyObject *method = PyObject_GetAttrString(producer, "__dlpack__");
    PyObject *stream = method ? stream_option(producer) : NULL, *capsule = NULL;
    PyObject *options = stream ? Py_BuildValue("{s(ii)sO}", "max_version", TN_DL_MAJOR, TN_DL_MINOR,
                                               "copy", copy == TN_COPY_NEVER ? Py_False : Py_None)
                               : NULL;
    if (options && PyDict_Update(options, stream) == 0 &&
        !(capsule = PyObject_VectorcallDict(method, NULL, 0, options)) &&
        PyErr_ExceptionMatches(PyExc_TypeError)) {
        PyErr_Clear();
        capsule = PyObject_VectorcallDict(method, NULL, 0, stream);
    }
    Py_XDECREF(options);
    Py_XDECREF(stream);
    Py_XDECREF(method);
    return capsule;
}

static PyObject *open_capsule(PyObject *capsule, tn_copy_policy copy) {
    bool versioned = PyCapsule_IsValid(capsule, VERSIONED);
    if (!versioned && !PyCapsule_IsValid(capsule, LEGACY))
        return TN_PY_FAIL(TN_ERROR_BAD_ARGUMENT, "from_dlpack",
                          "this is not a DLPack capsule, or it has been used already");
    void *managed = PyCapsule_GetPointer(capsule, versioned ? VERSIONED : LEGACY);
    PyCapsule_SetName(capsule, versioned ? "used_" VERSIONED : "used_" LEGACY);
    tn_tensor *t =
        tn_claim(versioned ? tn_from_dlpack(managed, copy) : tn_from_dlpack_legacy(managed, copy));
    if (!t->error)
        return tn_py_wrap(t);
    tn_release(t);
    return raise_buffer_error();
}

PyObject *tn_py_from_dlpack(PyObject *object, tn_copy_policy copy) {
    if (tn_py_is_tensor(object)) { /* a capsule would need a copy of a reversed view */
        tn_scope_begin();
        tn_tensor *view = tn_detach(tn_py_unwrap(object));
        return tn_py_result(tn_scope_end_with(copy == TN_COPY_ALWAYS ? tn_copy(view) : view));
    }
    PyObject *capsule =
        PyCapsule_CheckExact(object) ? Py_NewRef(object) : ask_for_capsule(object, copy);
    if (capsule)
        Py_SETREF(capsule, open_capsule(capsule, copy));
    return capsule;
}
