/* DLPack's capsules. A consumer renames the capsule that it takes over. */
#include "adapters.h"

#include "io/dlpack_abi.h"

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

static PyObject *make_capsule(tn_tensor *t, tn_copy_policy copy, bool versioned) {
    void *managed = versioned ? (void *)tn_to_dlpack(t, copy) : tn_to_dlpack_legacy(t, copy);
    if (!managed)
        return raise_buffer_error();
    PyObject *capsule = PyCapsule_New(managed, versioned ? VERSIONED : LEGACY, delete_unused);
    if (!capsule)
        delete_export(managed, versioned);
    return capsule;
}

PyObject *tn_py_to_dlpack(tn_tensor *t, PyObject *stream, const int64_t *max_version,
                          const int64_t *device, tn_copy_policy copy) {
    if (stream != Py_None)
        return TN_PY_FAIL(TN_ERROR_BAD_ARGUMENT, "to_dlpack", "the CPU has no streams");
    if (device[0] != TN_NONE && (device[0] != TN_DL_CPU || device[1] != 0)) {
        tn_fail(TN_ERROR_NO_COMPATIBLE_DEVICE, "to_dlpack", "there is no device (%lld, %lld)",
                (long long)device[0], (long long)device[1]);
        return raise_buffer_error();
    }
    return make_capsule(t, copy, max_version[0] >= TN_DL_MAJOR);
}

PyObject *tn_py_dlpack_device(void) {
    return Py_BuildValue("ii", TN_DL_CPU, 0);
}

/* A producer from before DLPack 1 takes no arguments. */
static PyObject *ask_for_capsule(PyObject *producer, tn_copy_policy copy) {
    PyObject *method = PyObject_GetAttrString(producer, "__dlpack__");
    if (!method)
        return NULL;
    PyObject *options = Py_BuildValue("{s(ii)sO}", "max_version", TN_DL_MAJOR, TN_DL_MINOR, "copy",
                                      copy == TN_COPY_NEVER ? Py_False : Py_None);
    PyObject *capsule = options ? PyObject_VectorcallDict(method, NULL, 0, options) : NULL;
    if (!capsule && PyErr_ExceptionMatches(PyExc_TypeError)) {
        PyErr_Clear();
        capsule = PyObject_CallNoArgs(method);
    }
    Py_XDECREF(options);
    Py_DECREF(method);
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
