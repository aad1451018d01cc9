/* Python's operators. Each is a binding under another name. */
#include "call.h"

/* The slot, and the function. generate/stubs.py has their types. */
#define UNARY_OPERATORS(X) \
    X(negative, negative) X(positive, positive) X(absolute, abs) X(invert, bitwise_invert)
#define BINARY_OPERATORS(X)       \
    X(add, add)                   \
    X(subtract, subtract)         \
    X(multiply, multiply)         \
    X(true_divide, divide)        \
    X(floor_divide, floor_divide) \
    X(remainder, remainder)       \
    X(and, bitwise_and)           \
    X(or, bitwise_or)             \
    X(xor, bitwise_xor)           \
    X(lshift, bitwise_left_shift) \
    X(rshift, bitwise_right_shift)

extern tn_py_binding tn_py_bound_pow, tn_py_bound_tensor_pow_, tn_py_bound_matmul,
    tn_py_bound_square, tn_py_bound_less, tn_py_bound_less_equal, tn_py_bound_equal,
    tn_py_bound_not_equal, tn_py_bound_greater, tn_py_bound_greater_equal;

static bool is_operand(PyObject *object) {
    return tn_py_is_plainly_tensor(object) || PyFloat_CheckExact(object) ||
           (tn_py_is_array_like(object) && !PyBytes_Check(object));
}

static PyObject *apply(const tn_py_binding *binding, PyObject *left, PyObject *right) {
    if (!is_operand(left) || !is_operand(right))
        Py_RETURN_NOTIMPLEMENTED;
    return tn_py_invoke_method(binding, left, &right, 1, NULL);
}

#define DEFINE_UNARY(slot, function)                                  \
    extern tn_py_binding tn_py_bound_##function;                      \
    static PyObject *operator_##slot(PyObject *self) {                \
        return tn_py_invoke(&tn_py_bound_##function, &self, 1, NULL); \
    }
UNARY_OPERATORS(DEFINE_UNARY)

#define DEFINE_BINARY(slot, function)                                              \
    extern tn_py_binding tn_py_bound_##function, tn_py_bound_tensor_##function##_; \
    static PyObject *operator_##slot(PyObject *left, PyObject *right) {            \
        return apply(&tn_py_bound_##function, left, right);                        \
    }                                                                              \
    static PyObject *in_place_##slot(PyObject *left, PyObject *right) {            \
        return apply(&tn_py_bound_tensor_##function##_, left, right);              \
    }
BINARY_OPERATORS(DEFINE_BINARY)

/* x ** 2 is a product, as in NumPy. */
static PyObject *operator_power(PyObject *left, PyObject *right, PyObject *modulus) {
    int overflow;
    if (modulus != Py_None)
        Py_RETURN_NOTIMPLEMENTED;
    if (PyLong_CheckExact(right) && PyLong_AsLongAndOverflow(right, &overflow) == 2 &&
        tn_py_unwrap(left)->dtype != TN_BOOL)
        return tn_py_invoke(&tn_py_bound_square, &left, 1, NULL);
    return apply(&tn_py_bound_pow, left, right);
}

static PyObject *in_place_power(PyObject *left, PyObject *right, PyObject *Py_UNUSED(modulus)) {
    return apply(&tn_py_bound_tensor_pow_, left, right);
}

static PyObject *operator_matmul(PyObject *left, PyObject *right) {
    return apply(&tn_py_bound_matmul, left, right);
}

static PyObject *operator_divmod(PyObject *left, PyObject *right) {
    PyObject *quotient = operator_floor_divide(left, right);
    if (!quotient || quotient == Py_NotImplemented)
        return quotient;
    return Py_BuildValue("NN", quotient, operator_remainder(left, right));
}

static PyObject *compare(PyObject *left, PyObject *right, int comparison) {
    static const tn_py_binding *const bindings[] = {
        [Py_LT] = &tn_py_bound_less,    [Py_LE] = &tn_py_bound_less_equal,
        [Py_EQ] = &tn_py_bound_equal,   [Py_NE] = &tn_py_bound_not_equal,
        [Py_GT] = &tn_py_bound_greater, [Py_GE] = &tn_py_bound_greater_equal};
    return apply(bindings[comparison], left, right);
}

#define UNARY_SLOT(slot, function) {Py_nb_##slot, operator_##slot},
#define BINARY_SLOTS(slot, function) \
    {Py_nb_##slot, operator_##slot}, {Py_nb_inplace_##slot, in_place_##slot},

/* clang-format off */
const PyType_Slot tn_py_operator_slots[] = {
    UNARY_OPERATORS(UNARY_SLOT)
    BINARY_OPERATORS(BINARY_SLOTS)
    {Py_nb_power, operator_power},
    {Py_nb_inplace_power, in_place_power},
    {Py_nb_matrix_multiply, operator_matmul},
    {Py_nb_divmod, operator_divmod},
    {Py_tp_richcompare, compare},
    {0, NULL}};
/* clang-format on */
