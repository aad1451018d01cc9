/* Formulas from C. tests/python/test_formula.py covers the language. */
#include "support.h"

#include <stdlib.h>
#include <string.h>

static const char scaled[] = "x, s:\n t = x * s # a comment\n y = where(t > 0, t ** 2, -t)\n"
                             " dy/dx = where(t > 0, 2 * t, -1) * s; d/ds = (x + y) / .5e1";

TEST_CASE(a_result_keeps_its_formula_for_backward) {
    tn_tensor *x = variable(VECTOR(-1, 2));
    tn_scope_begin();
    tn_tensor *y = tn_formula_apply(tn_formula_new(scaled), TN_TENSORS(x, tn_scalar(3, TN_F64)));
    y = tn_scope_end_with(y);
    assert_values(y, 0, 3, 36);
    assert_ok(tn_backward(tn_sum(y, TN_ALL_AXES, false)));
    assert_values(tn_grad(x), 0, -3, 36);
}

TEST_CASE(bad_arguments_are_errors) {
    tn_formula *formula = tn_formula_new(scaled);
    tn_tensor *x = VECTOR(1, 2);
    assert_fails(tn_formula_new(NULL), TN_ERROR_NULL_ARGUMENT, "the text");
    assert_fails(tn_formula_apply(NULL, TN_TENSORS(x)), TN_ERROR_NULL_ARGUMENT, "the formula");
    assert_fails(tn_formula_apply(tn_formula_new("x: y"), TN_TENSORS(x)), TN_ERROR_BAD_ARGUMENT,
                 "line 1, column 4");
    assert_fails(tn_formula_apply(formula, TN_TENSORS(x, tn_scalar(1, TN_F32))),
                 TN_ERROR_DTYPE_MISMATCH, "tn_astype");
    assert_fails(tn_formula_apply(formula, TN_TENSORS(x, VECTOR(1, 2, 3))), TN_ERROR_BROADCAST,
                 "[3]");
}

TEST_CASE(text_that_is_cut_off_is_a_formula_or_an_error) {
    for (size_t length = 0; length < sizeof scaled; length++) {
        char *text = strndup(scaled, length);
        tn_scope_begin();
        tn_formula *formula = tn_formula_new(text);
        assert_int_equal(tn_scope_end(), formula ? TN_OK : TN_ERROR_BAD_ARGUMENT);
        tn_clear_error();
        free(text);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(a_result_keeps_its_formula_for_backward),
        SCOPED_TEST(bad_arguments_are_errors),
        SCOPED_TEST(text_that_is_cut_off_is_a_formula_or_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
