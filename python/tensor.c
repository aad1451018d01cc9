/* The Tensor type: its life, identity and length. Its methods are rows of bindings.def. */
#include "adapters.h"

#include <structmember.h>

PyTypeObject *tn_py_tensor_type;

/* Freed objects of exactly that type, kept for reuse. Each keeps its reference to the type. */
static tn_py_tensor *spare[64];
static size_t spare_count;

/* A debugging build of Python must see each object being made. */
#ifdef Py_REF_DEBUG
#define KEEPS_SPARES false
#else
#define KEEPS_SPARES true
#endif

static PyObject *adopt(tn_py_tensor *self, tn_tensor *owned) {
    if (!self) {
        tn_release(owned);
        return NULL;
    }
    self->tensor = owned;
    self->weak_references = NULL;
    self->has_hooks = false;
    return owned->wrapper = self;
}

PyObject *tn_py_wrap(tn_tensor *owned) {
    if (owned->error)
        return tn_py_raise_as(owned, NULL);
    /* A subclass's object that is being destroyed can run code before it gets to free_tensor. */
    PyObject *known = owned->wrapper;
    if (known && Py_REFCNT(known) > 0) {
        tn_release(owned);
        return Py_NewRef(known);
    }
    if (spare_count == 0)
        return adopt(PyObject_GC_New(tn_py_tensor, tn_py_tensor_type), owned);
    tn_py_tensor *self = spare[--spare_count];
    Py_SET_REFCNT(self, 1);
    return adopt(self, owned);
}

static void free_tensor(PyObject *object) {
    tn_py_tensor *self = (tn_py_tensor *)object;
    PyTypeObject *type = Py_TYPE(object);
    bool is_plain = type == tn_py_tensor_type;
    if (!is_plain || self->has_hooks)
        PyObject_GC_UnTrack(object);
    if (self->tensor->wrapper == self)
        self->tensor->wrapper = NULL;
    if (self->weak_references)
        PyObject_ClearWeakRefs(object);
    tn_release(self->tensor);
    if (KEEPS_SPARES && is_plain && spare_count < Py_ARRAY_LENGTH(spare)) {
        spare[spare_count++] = self;
        return;
    }
    type->tp_free(object);
    Py_DECREF(type);
}

static int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    return ((tn_py_tensor *)self)->has_hooks ? tn_py_visit_hooks(tn_py_unwrap(self), visit, arg)
                                             : 0;
}

static PyObject *new_tensor(PyTypeObject *type, PyObject *arguments,
                            PyObject *Py_UNUSED(keywords)) {
    PyObject *data = PyTuple_GET_SIZE(arguments) ? PyTuple_GET_ITEM(arguments, 0) : Py_None;
    if (!tn_py_is_tensor(data))
        return PyErr_Format(PyExc_TypeError, "%s() takes a tensor; make one with asarray or empty",
                            type->tp_name);
    tn_tensor *view = tn_claim(tn_detach(tn_py_unwrap(data)));
    if (type == tn_py_tensor_type || view->error)
        return tn_py_wrap(view);
    PyObject *self = type->tp_alloc(type, 0);
    return adopt((tn_py_tensor *)self, view);
}

static Py_hash_t hash(PyObject *self) {
    return (Py_hash_t)(tn_py_unwrap(self)->id & INT64_MAX);
}

static Py_ssize_t length(PyObject *self) {
    const tn_tensor *t = tn_py_unwrap(self);
    if (t->rank > 0)
        return t->shape[0];
    PyErr_SetString(PyExc_TypeError, "a 0-d tensor has no length");
    return -1;
}

/* Every iteration ends by asking for one too many, so that error is a cheap one. */
static PyObject *row(PyObject *self, Py_ssize_t index) {
    tn_tensor *t = tn_py_unwrap(self);
    if (t->rank == 0 || index != t->shape[0])
        return tn_py_result(tn_select(t, 0, index));
    PyErr_SetString(PyExc_IndexError, "index: the first axis has no more entries");
    return NULL;
}

static PyObject *iterate(PyObject *self) {
    return length(self) < 0 ? NULL : PySeqIter_New(self);
}

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(closure)) {
    return tn_py_int_tuple(tn_shape_of(tn_py_unwrap(self)));
}

static PyGetSetDef attributes[] = {{"shape", get_shape, NULL, "The size of each axis.", NULL}, {0}};

static PyMemberDef members[] = {
    {"__weaklistoffset__", T_PYSSIZET, offsetof(tn_py_tensor, weak_references), READONLY, NULL},
    {0}};

static const PyType_Slot own_slots[] = {
    {Py_tp_doc, "A strided view of shared storage, which may carry a gradient.\n\n"
                "Make one with asarray, zeros, randn and their like. Tensor(t) is t.detach(), and\n"
                "is there for subclasses."},
    {Py_tp_new, new_tensor},
    {Py_tp_dealloc, free_tensor},
    {Py_tp_traverse, traverse},
    {Py_tp_hash, hash},
    {Py_tp_iter, iterate},
    {Py_tp_getset, attributes},
    {Py_tp_members, members},
    {Py_sq_length, length},
    {Py_sq_item, row},
    {Py_mp_length, length},
    {Py_mp_subscript, tn_py_get_item},
    {Py_mp_ass_subscript, tn_py_set_item},
    {Py_bf_getbuffer, tn_py_get_buffer},
    {Py_bf_releasebuffer, tn_py_release_buffer}};

int tn_py_init_tensor(PyObject *module) {
    PyType_Slot slots[64] = {{0, NULL}};
    memcpy(slots, own_slots, sizeof own_slots);
    for (size_t i = 0; tn_py_operator_slots[i].slot; i++)
        slots[Py_ARRAY_LENGTH(own_slots) + i] = tn_py_operator_slots[i];
    PyType_Spec spec = {"tenon.Tensor", sizeof(tn_py_tensor), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots};
    PyObject *type = PyType_FromSpec(&spec);
    tn_py_tensor_type = (PyTypeObject *)type;
    /* Makes `array + tensor` ours to compute, which keeps the gradient. */
    PyObject *priority = type ? PyLong_FromLong(1000) : NULL;
    int status = priority ? PyObject_SetAttrString(type, "__array_priority__", priority) : -1;
    Py_XDECREF(priority);
    return status ? status : PyModule_AddType(module, tn_py_tensor_type);
}

static int truth(PyObject *self) {
    PyObject *result = tn_py_truth(tn_py_unwrap(self));
    int answer = result ? result == Py_True : -1;
    Py_XDECREF(result);
    return answer;
}

static PyObject *as_float(PyObject *self) {
    return tn_py_item_as(tn_py_unwrap(self), &PyFloat_Type);
}

static PyObject *as_int(PyObject *self) {
    return tn_py_item_as(tn_py_unwrap(self), &PyLong_Type);
}

static PyObject *as_index(PyObject *self) {
    return tn_py_as_index(tn_py_unwrap(self));
}

void tn_py_shorten_conversions(void) {
    PyNumberMethods *methods = tn_py_tensor_type->tp_as_number;
    methods->nb_bool = truth;
    methods->nb_float = as_float;
    methods->nb_int = as_int;
    methods->nb_index = as_index;
}
