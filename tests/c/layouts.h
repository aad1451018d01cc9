/* The same values in other layouts, and what the tests of products and windows share. */
#ifndef TN_TESTS_LAYOUTS_H
#define TN_TESTS_LAYOUTS_H

#include "support.h"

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

/* The result of the function `context` and its gradients, end to end. The last input is the seed.
 */
static inline tn_list *result_and_gradients(tn_tensors inputs, void *context) {
    tn_function *pullback;
    tn_list *result =
        tn_func_vjp(context, (tn_tensors){inputs.values, inputs.count - 1}, &pullback, NULL);
    tn_list *grads = tn_invoke_all(pullback, TN_TENSORS(inputs.values[inputs.count - 1]));
    tn_tensor *all = tn_flatten(tn_list_at(result, 0), 0, -1);
    for (int i = 0; i < inputs.count - 1; i++)
        all = tn_concat(TN_TENSORS(all, tn_flatten(tn_list_at(grads, i), 0, -1)), 0);
    return tn_list_of(TN_TENSORS(all));
}

/* Compares vmap with a loop, for each choice of what is mapped. `shapes` are those of up to three
 * inputs and then of the result, each after a batch axis. */
static inline void check_vmap(tn_tensor *(*body)(tn_tensor *const *, void *), const tn_ints *shapes,
                              int count) {
    tn_function *f = tn_function_new(result_and_gradients, tn_function_of(body, NULL), NULL);
    for (int mapped = 1; mapped < 1 << count; mapped++) {
        tn_tensor *inputs[4], *single[4];
        int64_t axes[4];
        for (int i = 0; i < count; i++) {
            axes[i] = mapped >> i & 1 ? 0 : TN_NONE;
            inputs[i] = noise(TN_F64, shapes[i], (uint64_t)i);
            inputs[i] = axes[i] ? tn_select(inputs[i], 0, 0) : inputs[i];
        }
        tn_function *each = tn_func_vmap(f, TN_VMAP(.in_axes = {axes, count}));
        tn_tensor *all = tn_invoke(each, (tn_tensors){inputs, count});
        for (int64_t entry = 0; entry < shapes[0].values[0]; entry++) {
            for (int i = 0; i < count; i++)
                single[i] = axes[i] ? inputs[i] : tn_select(inputs[i], 0, entry);
            assert_close(tn_select(all, 0, entry), tn_invoke(f, (tn_tensors){single, count}),
                         1e-12);
        }
    }
}

#endif
