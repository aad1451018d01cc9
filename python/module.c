/* The extension module, tenon._tenon. */
#include "call.h"

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tenon._tenon",
                                 .m_doc = "Tenon's C library. `tenon` exports all of it.",
                                 .m_size = -1};

PyMODINIT_FUNC PyInit__tenon(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && (tn_py_init_errors(module) || tn_py_init_dtypes(module) ||
                   tn_py_init_tensor(module) || tn_py_install(module)))
        Py_CLEAR(module);
    if (module)
        tn_py_shorten_conversions();
    return module;
}
