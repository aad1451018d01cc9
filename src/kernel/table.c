/* Reads ops.def as data, and as the instructions of each partial derivative. */
#include "kernel/emit.h"

const tn_row tn_rows[TN_ROW_COUNT] = {
#define UNARY(name, kinds, ...) {#name, TN_KIND_##kinds, 1, TN_FORM_PLAIN},
#define BINARY(name, kinds, ...) {#name, TN_KIND_##kinds, 2, TN_FORM_PLAIN},
#define TERNARY(name, kinds, ...) {#name, TN_KIND_##kinds, 3, TN_FORM_PLAIN},
#define TEST(name, kinds, ...) {#name, TN_KIND_##kinds, 1, TN_FORM_TEST},
#define COMPARE(name, kinds, ...) {#name, TN_KIND_##kinds, 2, TN_FORM_TEST},
#define MEASURE(name, kinds, ...) {#name, TN_KIND_##kinds, 1, TN_FORM_MEASURE},
#define SELECT(name, kinds, ...) {#name, TN_KIND_##kinds, 3, TN_FORM_SELECT},
#include "kernel/ops.def"
};

tn_register tn_emit_partial(tn_program *program, tn_opcode code, int input,
                            const tn_register operands[4]) {
    tn_register x = operands[0], z = operands[1], w = operands[2], y = operands[3];
    (void)w;
    switch (code) {
#define TERNARY(name, kinds, value, by_x, by_z, by_w) \
    case TN_OP_##name:                                \
        return input == 0 ? (by_x) : input == 1 ? (by_z) : (by_w);
#define BINARY(name, kinds, value, by_x, by_z) \
    case TN_OP_##name:                         \
        return input == 0 ? (by_x) : (by_z);
#define UNARY(name, kinds, value, by_x) \
    case TN_OP_##name:                  \
        return by_x;
#define MEASURE UNARY
#define SELECT TERNARY
#define TEST(...)
#define COMPARE(...)
#include "kernel/ops.def"
    default:
        return K(0);
    }
}
