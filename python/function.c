/* Bindings as callable objects, put into their modules and classes. */
#include "call.h"

typedef struct {
    PyObject ob_base;
    vectorcallfunc vectorcall;
    const tn_py_binding *binding;
    const tn_py_place *place;
} function;

static PyObject *call_function(PyObject *self, PyObject *const *arguments, size_t count,
                               PyObject *keywords) {
    return tn_py_invoke(((function *)self)->binding, arguments, PyVectorcall_NARGS(count),
                        keywords);
}

/* A home is a module's name, which starts with "tenon", or a class's. */
static bool is_module(const char *home) {
    return strncmp(home, "tenon", 5) == 0;
}

static PyObject *get_name(PyObject *self, void *Py_UNUSED(closure)) {
    return PyUnicode_FromString(((function *)self)->place->name);
}

static PyObject *get_qualified_name(PyObject *self, void *Py_UNUSED(closure)) {
    const tn_py_place *place = ((function *)self)->place;
    return is_module(place->home) ? PyUnicode_FromString(place->name)
                                  : PyUnicode_FromFormat("%s.%s", place->home, place->name);
}

static PyObject *get_module(PyObject *self, void *Py_UNUSED(closure)) {
    const char *home = ((function *)self)->place->home;
    return PyUnicode_FromString(is_module(home) ? home : "tenon");
}

static PyObject *get_doc(PyObject *self, void *Py_UNUSED(closure)) {
    return PyUnicode_FromString(((function *)self)->binding->doc);
}

static PyObject *get_signature(PyObject *self, void *Py_UNUSED(closure)) {
    return PyUnicode_FromString(((function *)self)->binding->signature);
}

static PyObject *show(PyObject *self) {
    const tn_py_place *place = ((function *)self)->place;
    return PyUnicode_FromFormat("<function %s.%s>", place->home, place->name);
}

/* A function is pickled and copied by its name. */
static PyObject *reduce(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return get_qualified_name(self, NULL);
}

/* Like a built-in, a function does not bind; having __get__ makes `inspect` read its signature. */
static PyObject *bind(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(type)) {
    bool is_method = Py_TYPE(self)->tp_flags & Py_TPFLAGS_METHOD_DESCRIPTOR;
    return is_method && instance ? PyMethod_New(self, instance) : Py_NewRef(self);
}

static PyGetSetDef attributes[] = {{.name = "__name__", .get = get_name},
                                   {.name = "__qualname__", .get = get_qualified_name},
                                   {.name = "__module__", .get = get_module},
                                   {.name = "__doc__", .get = get_doc},
                                   {.name = "__text_signature__", .get = get_signature},
                                   {0}};

static PyMethodDef methods[] = {{"__reduce__", reduce, METH_NOARGS, NULL}, {0}};

/* clang-format off */
#define CALLABLE_TYPE(name, flags) {                                     \
    PyVarObject_HEAD_INIT(NULL, 0)                                       \
    .tp_name = (name), .tp_basicsize = sizeof(function),                 \
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | (flags), \
    .tp_vectorcall_offset = offsetof(function, vectorcall),              \
    .tp_call = PyVectorcall_Call, .tp_descr_get = bind, .tp_repr = show, \
    .tp_getset = attributes, .tp_methods = methods }
/* clang-format on */

static PyTypeObject function_type = CALLABLE_TYPE("tenon.function", 0);
static PyTypeObject method_type = CALLABLE_TYPE("tenon.method", Py_TPFLAGS_METHOD_DESCRIPTOR);

/* Interns the names and evaluates the defaults. They last as long as the process. */
static int prepare(tn_py_binding *binding) {
    if (binding->count == 0 || binding->parameters[0].key)
        return 0;
    PyObject *names = PyDict_New();
    PyObject *defaults = names && binding->defaults
                             ? PyRun_String(binding->defaults, Py_eval_input, names, names)
                             : Py_XNewRef(names);
    int status = defaults ? 0 : -1;
    for (int i = 0; status == 0 && i < binding->count; i++) {
        tn_py_parameter *p = &binding->parameters[i];
        p->fallback = Py_XNewRef(PyDict_GetItemString(defaults, p->name));
        if (!(p->key = PyUnicode_InternFromString(p->name)) ||
            (p->alias && !(p->alias_key = PyUnicode_InternFromString(p->alias))) ||
            tn_py_prepare_default(binding, p))
            status = -1;
    }
    Py_XDECREF(defaults);
    Py_XDECREF(names);
    return status;
}

static PyObject *make_function(const tn_py_place *place) {
    if (prepare(place->binding))
        return NULL;
    function *self =
        PyObject_New(function, place->form == TN_PY_METHOD ? &method_type : &function_type);
    if (self) {
        self->vectorcall = call_function;
        self->binding = place->binding;
        self->place = place;
    }
    return (PyObject *)self;
}

/* The module or class, lent. The public functions of "tenon" live in this module. */
static PyObject *find_home(PyObject *module, const char *home) {
    if (is_module(home))
        return strcmp(home, "tenon") == 0 ? module : PyImport_AddModule(home);
    for (tn_py_class *const *kind = tn_py_classes; *kind; kind++)
        if (strcmp(strrchr((*kind)->name, '.') + 1, home) == 0)
            return (PyObject *)(*kind)->type;
    return (PyObject *)tn_py_tensor_type;
}

/* A property of Tensor. It lasts as long as the process. */
typedef struct {
    PyGetSetDef definition;
    const tn_py_binding *getter, *setter;
} property;

static PyObject *get_property(PyObject *self, void *closure) {
    tn_py_call call;
    call.binding = ((const property *)closure)->getter;
    call.values[0].object = self;
    call.values[0].tensor = tn_py_unwrap(self);
    return call.binding->invoke(&call);
}

static int set_property(PyObject *self, PyObject *value, void *closure) {
    const tn_py_binding *setter = ((const property *)closure)->setter;
    PyObject *none = value
                         ? tn_py_invoke(setter, (PyObject *[]){self, value}, 2, NULL)
                         : PyErr_Format(PyExc_AttributeError, "%s cannot be deleted", setter->name);
    Py_XDECREF(none);
    return none ? 0 : -1;
}

static PyObject *make_property(const tn_py_place *place) {
    tn_py_binding *setter = NULL;
    for (const tn_py_place *other = tn_py_places; other->name; other++)
        if (other->form == TN_PY_SETTER && strcmp(other->name, place->name) == 0)
            setter = other->binding;
    if (setter && prepare(setter))
        return NULL;
    property *made = PyMem_RawMalloc(sizeof *made);
    if (!made)
        return PyErr_NoMemory();
    *made = (property){
        {place->name, get_property, setter ? set_property : NULL, place->binding->doc, made},
        place->binding,
        setter};
    return PyDescr_NewGetSet(tn_py_tensor_type, &made->definition);
}

static int install(PyObject *module, const tn_py_place *place) {
    if (place->form == TN_PY_SETTER)
        return 0;
    PyObject *home = find_home(module, place->home);
    PyObject *item = !home                         ? NULL
                     : place->form == TN_PY_GETTER ? make_property(place)
                                                   : make_function(place);
    int status = item ? PyObject_SetAttrString(home, place->name, item) : -1;
    Py_XDECREF(item);
    return status;
}

static void free_handle(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    tn_release(((tn_py_handle *)self)->handle);
    PyObject_Free(self);
    Py_DECREF(type);
}

/* Its constructor, like its methods, is a row. */
static int make_class(PyObject *module, tn_py_class *kind) {
    PyType_Slot slots[] = {{Py_tp_dealloc, free_handle}, {Py_tp_doc, (void *)kind->doc}, {0}};
    PyType_Spec spec = {kind->name, sizeof(tn_py_handle), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    if (!(kind->type = (PyTypeObject *)PyType_FromSpec(&spec)))
        return -1;
    PyObject *name = PyObject_GetAttrString((PyObject *)kind->type, "__module__");
    PyObject *home = name ? find_home(module, PyUnicode_AsUTF8(name)) : NULL;
    Py_XDECREF(name);
    return home ? PyModule_AddType(home, kind->type) : -1;
}

static int make_record(PyObject *module, tn_py_record *record) {
    PyObject *collections = PyImport_ImportModule("collections");
    if (!collections)
        return -1;
    record->type =
        PyObject_CallMethod(collections, "namedtuple", "ss", record->name, record->fields);
    Py_DECREF(collections);
    PyObject *home = record->type ? PyUnicode_FromString("tenon") : NULL;
    int status = home ? PyObject_SetAttrString(record->type, "__module__", home) : -1;
    Py_XDECREF(home);
    return status ? status : PyModule_AddObjectRef(module, record->name, record->type);
}

int tn_py_install(PyObject *module) {
    int status = PyType_Ready(&function_type) || PyType_Ready(&method_type) ? -1 : 0;
    for (tn_py_class *const *kind = tn_py_classes; status == 0 && *kind; kind++)
        status = make_class(module, *kind);
    for (tn_py_record *const *record = tn_py_records; status == 0 && *record; record++)
        status = make_record(module, *record);
    for (const tn_py_place *place = tn_py_places; status == 0 && place->name; place++)
        status = install(module, place);
    return status;
}
