/* How a row of bindings.def runs. The build turns each row into a tn_py_binding and a function of a
 * few lines around its C expression; all the rest is here:
 *
 *   call.c       matches the arguments to the parameters, and promotes the operands
 *   arguments.c  converts each argument to a C value
 *   results.c    gives up the GIL, opens the scope, and converts the result
 *   function.c   puts them into their modules and classes, as built-in functions */
#ifndef TN_PYTHON_CALL_H
#define TN_PYTHON_CALL_H

#include "binding.h"

#define TN_PY_MAX_PARAMETERS 16

typedef struct tn_py_call tn_py_call;
typedef struct tn_py_parameter tn_py_parameter;

/* A plain number, and the dtype that it has by default. */
typedef struct {
    tn_number number;
    tn_dtype dtype;
} tn_py_scalar;

/* One argument. */
typedef struct {
    PyObject *object; /* as it was given, or the default */
    PyObject *owner;  /* NULL, or what keeps the C value alive during the call */
    union {
        tn_tensor *tensor;
        tn_tensors tensors;
        tn_ints ints;
        tn_py_scalar scalar;
        int64_t integer;
        double real;
        double reals[3];
        const char *text;
        void *handle;
    };
    bool single; /* an integer stood where a list could, and is `buffer[0]` */
    union {      /* room for a short list */
        int64_t buffer[8];
        tn_tensor *few_tensors[8];
    };
} tn_py_value;

/* Fills in `value` from its object. Returns 0, -1 after raising, or TN_PY_WRONG_TYPE. */
typedef int tn_py_converter(tn_py_call *call, const tn_py_parameter *parameter, tn_py_value *value);
#define TN_PY_WRONG_TYPE 1

tn_py_converter tn_py_to_array, tn_py_to_indices, tn_py_to_tensor, tn_py_to_operand,
    tn_py_to_source, tn_py_to_tensors, tn_py_to_seeds, tn_py_to_operands, tn_py_to_int,
    tn_py_to_int64, tn_py_to_count, tn_py_to_diagonal, tn_py_to_seed, tn_py_to_float, tn_py_to_bool,
    tn_py_to_copy, tn_py_to_scalar, tn_py_to_ints, tn_py_to_shape, tn_py_to_pair, tn_py_to_widths,
    tn_py_to_sizes, tn_py_to_padding, tn_py_to_output_sizes, tn_py_to_scales, tn_py_to_axis_pairs,
    tn_py_to_repeats, tn_py_to_dtype, tn_py_to_device, tn_py_to_choice, tn_py_to_text,
    tn_py_to_path, tn_py_to_dict, tn_py_to_handle, tn_py_to_object;

/* A class whose instances hold one counted handle. */
typedef struct {
    const char *name, *doc;
    PyTypeObject *type;
} tn_py_class;

typedef struct {
    PyObject ob_base;
    void *handle;
} tn_py_handle;

typedef enum {
    TN_PY_PLAIN,
    TN_PY_OPERAND, /* converted to the dtype that all the operands promote to */
    TN_PY_TARGET   /* an operand that is written, and so is not converted */
} tn_py_role;

struct tn_py_parameter {
    const char *name, *alias;
    tn_py_converter *convert;
    const char *expected; /* for errors: "an integer" */
    const void *detail;   /* the NULL-terminated choices, or the tn_py_class */
    tn_py_role role;
    bool optional;   /* None is not converted */
    bool is_tensor;  /* a Tensor needs no conversion */
    bool is_integer; /* nor does a small int, which is no measure of work */
    bool is_word;    /* the C value is `integer` or `real`, and depends on the object alone */

    /* Set at import. */
    PyObject *key, *alias_key; /* interned names */
    PyObject *fallback;        /* the default */
    PyObject *known;           /* that again, if it needs no conversion */
    int64_t known_word;        /* and its C value */
};

enum {
    TN_PY_SCOPED = 1,         /* the expression runs in a scope of its own */
    TN_PY_QUICK = 2,          /* it keeps the GIL, whatever the sizes */
    TN_PY_LONG = 4,           /* it gives up the GIL, whatever the sizes */
    TN_PY_SPREAD = 8,         /* the last positional parameter may be written out: f(2, 3) */
    TN_PY_PROMOTES = 16,      /* some parameters are operands */
    TN_PY_ONLY_OPERANDS = 32, /* those are the positional ones, and the rest default to None */
    TN_PY_INEXACT = 64,       /* integer operands become floats */
    TN_PY_PRODUCT = 128,      /* under autocast, operands go straight to its dtype */
    TN_PY_ONLY_TENSOR = 256   /* the one parameter is a tensor, and no operand */
};

typedef struct {
    const char *name;
    PyObject *(*invoke)(tn_py_call *call); /* NULL if every call is refused, with `hint` */
    tn_py_parameter *parameters;
    int count, positional; /* of the parameters; the rest are keywords only */
    unsigned flags;
    const char *signature, *doc;
    const char *defaults; /* a Python dictionary, by name */
    const char *hint;     /* added to an error about the arguments' number or names */
} tn_py_binding;

struct tn_py_call {
    const tn_py_binding *binding;
    int64_t work;          /* about how many elements the call will touch */
    PyThreadState *paused; /* while the GIL is given up */
    tn_tensor **outputs, *few_outputs[8];
    int output_count;
    tn_py_value values[TN_PY_MAX_PARAMETERS];
};

static inline void tn_py_expect_work(tn_py_call *call, int64_t work) {
    if (work > call->work)
        call->work = work;
}

/* Calls a binding as vectorcall does. */
PyObject *tn_py_invoke(const tn_py_binding *binding, PyObject *const *arguments, Py_ssize_t count,
                       PyObject *keywords);

/* The same with `self` before the arguments. */
PyObject *tn_py_invoke_method(const tn_py_binding *binding, PyObject *self,
                              PyObject *const *arguments, Py_ssize_t count, PyObject *keywords);

/* tn_py_invoke for a binding whose only parameter is a Tensor, and no operand. */
PyObject *tn_py_invoke_on(const tn_py_binding *binding, PyObject *tensor);

/* Converts the default of a parameter once for all calls, where that is possible. */
int tn_py_prepare_default(const tn_py_binding *binding, tn_py_parameter *parameter);

/* A named tuple of results. */
typedef struct {
    const char *name, *fields;
    PyObject *type;
} tn_py_record;

/* Makes room for several results, before tn_py_begin. NULL after raising. */
tn_tensor **tn_py_outputs(tn_py_call *call, int64_t count);

/* The expression runs between this, and the one of the functions below that takes its value. */
static inline void tn_py_begin(tn_py_call *call) {
    unsigned flags = call->binding->flags;
    call->paused = flags & TN_PY_QUICK  ? NULL
                   : flags & TN_PY_LONG ? PyEval_SaveThread()
                                        : tn_py_pause(call->work);
    if (flags & TN_PY_SCOPED)
        tn_scope_begin();
}

PyObject *tn_py_return_tensor(tn_py_call *call, tn_tensor *result); /* NULL gives None */
PyObject *tn_py_return_none(tn_py_call *call);
PyObject *tn_py_return_self(tn_py_call *call);
PyObject *tn_py_return_outputs(tn_py_call *call, tn_status status, const tn_py_record *record);
PyObject *tn_py_return_bool(tn_py_call *call, bool result);
PyObject *tn_py_return_int(tn_py_call *call, int64_t result);
PyObject *tn_py_return_float(tn_py_call *call, double result);
PyObject *tn_py_return_ints(tn_py_call *call, tn_ints result);
PyObject *tn_py_return_dtype(tn_py_call *call, tn_dtype result);
PyObject *tn_py_return_text(tn_py_call *call, const char *result); /* NULL gives None */
PyObject *tn_py_return_new_text(tn_py_call *call, char *result);
PyObject *tn_py_return_dict(tn_py_call *call, tn_dict *result);
PyObject *tn_py_return_handle(tn_py_call *call, void *result, const tn_py_class *kind);

/* What Python calls, as METH_FASTCALL | METH_KEYWORDS: a binding behind tn_py_invoke or its twin.
 */
typedef PyObject *tn_py_entry(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                              PyObject *keywords);

/* Where a binding goes: into the module or class `home`, under `name`. */
typedef struct {
    const char *home, *name;
    tn_py_binding *binding;
    enum { TN_PY_FUNCTION, TN_PY_METHOD, TN_PY_GETTER, TN_PY_SETTER } form;
    tn_py_entry *entry; /* of a function or a method */
} tn_py_place;

/* Generated. Each list ends with NULL, or with an entry of NULLs. */
extern const tn_py_place tn_py_places[];
extern tn_py_class *const tn_py_classes[];
extern tn_py_record *const tn_py_records[];

/* Makes the classes and functions of those lists. */
int tn_py_install(PyObject *module);

#endif
