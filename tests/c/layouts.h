/* The same values in other layouts, and what the tests of products and windows share. */
#ifndef TN_TESTS_LAYOUTS_H
#define TN_TESTS_LAYOUTS_H

#include "support.h"

#include "core/memory.h"

#include <complex.h>

enum { PLAIN, TRANSPOSED, REVERSED_AXES, SPACED_BACKWARDS, LAYOUTS };

/* Complex values are conjugated in memory too, in the last two layouts. */
static inline tn_tensor *in_layout(tn_tensor *t, int layout) {
    if (layout == TRANSPOSED)
        return tn_matrix_transpose(tn_copy_in_order(tn_matrix_transpose(t), TN_ROW_MAJOR));
    if (layout == REVERSED_AXES)
        return tn_conj(tn_copy_in_order(tn_conj(t), TN_COLUMN_MAJOR));
    if (layout == SPACED_BACKWARDS) {
        tn_tensor *flipped = tn_flip(tn_conj(t), TN_ALL_AXES);
        tn_tensor *pairs = tn_contiguous(tn_stack(TN_TENSORS(flipped, flipped), -1));
        return tn_conj(tn_flip(tn_select(pairs, -1, 1), TN_ALL_AXES));
    }
    return t;
}

/* The values in row-major order, lent until the scope ends. */
static inline const double complex *values_of(tn_tensor *t) {
    const double complex *values = tn_data(tn_contiguous(tn_astype(t, TN_C128)));
    assert_ok(tn_pending_error());
    return values;
}

/* Makes each allocation of `run` fail in turn; SCOPED_TEST then looks for leaks. */
static inline void fail_each_allocation(void (*run)(void)) {
    for (long n = 1;; n++) {
        tn_scope_begin();
        tn_fail_allocation(n);
        run();
        bool failed = tn_fail_allocation(0) == 0;
        tn_status status = tn_scope_end();
        tn_clear_error();
        assert_int_equal(status, failed ? TN_ERROR_OUT_OF_MEMORY : TN_OK);
        if (!failed)
            return;
    }
}

#endif
