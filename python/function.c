/* Puts the bindings into their modules and classes. They are built-in functions and methods, which
 * the interpreter has its shortest paths for. */
#include "call.h"

/* A home is a module's name, which starts with "tenon", or a class's. */
static bool is_module(const char *home) {
    return strncmp(home, "tenon", 5) == 0;
}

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

/* A definition that lasts as long as the process. Its docstring starts with the signature, where
 * `inspect` looks for that; a `$` marks what a method is bound to. */
static PyMethodDef *define(const tn_py_place *place) {
    const tn_py_binding *binding = place->binding;
    const char *mark = place->form == TN_PY_METHOD && binding->invoke ? "$" : "";
    size_t size = strlen(place->name) + strlen(binding->signature) + strlen(binding->doc) + 8;
    PyMethodDef *definition = PyMem_RawMalloc(sizeof *definition + size);
    if (!definition)
        return PyErr_NoMemory(), NULL;
    char *doc = (char *)(definition + 1);
    snprintf(doc, size, "%s(%s%s\n--\n\n%s", place->name, mark, binding->signature + 1,
             binding->doc);
    *definition = (PyMethodDef){place->name, (PyCFunction)(void (*)(void))place->entry,
                                METH_FASTCALL | METH_KEYWORDS, doc};
    return definition;
}

static PyObject *make_function(const tn_py_place *place, PyObject *home) {
    PyMethodDef *definition = prepare(place->binding) ? NULL : define(place);
    if (!definition)
        return NULL;
    if (place->form == TN_PY_METHOD)
        return PyDescr_NewMethod((PyTypeObject *)home, definition);

    PyObject *module = PyUnicode_InternFromString(is_module(place->home) ? place->home : "tenon");
    PyObject *function = module ? PyCFunction_NewEx(definition, home, module) : NULL;
    Py_XDECREF(module);
    return function;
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
    return tn_py_invoke_on(((const property *)closure)->getter, self);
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
                                                   : make_function(place, home);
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
    int status = 0;
    for (tn_py_class *const *kind = tn_py_classes; status == 0 && *kind; kind++)
        status = make_class(module, *kind);
    for (tn_py_record *const *record = tn_py_records; status == 0 && *record; record++)
        status = make_record(module, *record);
    for (const tn_py_place *place = tn_py_places; status == 0 && place->name; place++)
        status = install(module, place);
    return status;
}
