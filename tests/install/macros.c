/* The macros that build arguments give the same values in strict C11 and in C++17. */
#include <assert.h>
#include <stdio.h>
#include <tenon/tenon.h>

static int64_t last_of(tn_ints list) {
    return list.values[list.count - 1];
}

static int count_of(tn_ints list) {
    return list.count;
}

static int64_t last_axis(const tn_fftn_options *options) {
    return last_of(options->axes);
}

static void check_lists(void) {
    int rows = 3;
    size_t columns = 4;
    assert(last_of(TN_SHAPE(2, rows, columns)) == 4);
    assert(count_of(TN_SHAPE(2, rows, columns)) == 3);
    assert(count_of(TN_NO_AXES) == 0 && count_of(TN_ALL_AXES) == -1);
}

static void check_numbers(void) {
    assert(TN_NUMBER(-3).kind == TN_NUMBER_INT && TN_NUMBER(-3).i == -3);
    assert(TN_NUMBER(3u).kind == TN_NUMBER_INT);
    assert(TN_NUMBER(UINT64_MAX).kind == TN_NUMBER_UINT && TN_NUMBER(UINT64_MAX).u == UINT64_MAX);
    assert(TN_NUMBER(0.5f).kind == TN_NUMBER_FLOAT && TN_NUMBER(0.5f).real == 0.5);
    assert(TN_NUMBER(tn_complex_number(1, 2)).imag == 2);
}

static void check_options(void) {
    assert(TN_ADAMW()->weight_decay == 1e-2 && !TN_ADAMW()->amsgrad);
    tn_adamw_options adamw = *TN_ADAMW(.weight_decay = 0, .amsgrad = true, .lr = TN_SGD()->lr * 2);
    assert(adamw.weight_decay == 0 && adamw.amsgrad && adamw.lr == 2e-3 && adamw.beta2 == 0.999);
    adamw = *TN_ADAMW(.lr = TN_ADAMW(.lr = 5, .eps = 7)->eps);
    assert(adamw.lr == 7 && adamw.eps == 1e-8);
    tn_conv_options conv = *TN_CONV(.stride[1] = 2, TN_EACH_AXIS(.padding, 3));
    assert(conv.stride[0] == 1 && conv.stride[1] == 2 && conv.padding[2] == 3 && conv.groups == 1);
    assert(last_axis(TN_FFTN(.axes = TN_AXES(0, 2), .norm = TN_FFT_ORTHO)) == 2);
#include "every_option.h"
}

static void check_calls(void) {
    tn_tensor *x = tn_reshape(tn_arange(0, 12, 1, TN_F32), TN_SHAPE(3, 4));
    tn_tensor *rows = tn_arange(2, 0, -1, TN_I64);
    tn_tensor *part = tn_index(x, TN_AT(rows, TN_NEW_AXIS, TN_ELLIPSIS, TN_SLICE(1, TN_NONE, 2)));
    assert(tn_item(tn_sum(part, TN_ALL_AXES, false)) == 9 + 11 + 5 + 7);
    assert(tn_item(tn_index(tn_index(x, TN_AT(TN_ALL, -1)), TN_AT(1))) == 7);
    assert(tn_size(tn_concat(TN_TENSORS(x, x), 0), 0) == 6);

    tn_module *net =
        tn_nn_sequential(TN_MODULES(tn_nn_linear(4, 5, TN_NN_LINEAR(.bias = false)), tn_nn_relu()));
    assert(tn_parameters(net).count == 1 && tn_size(tn_forward(net, x), 1) == 5);
    assert(tn_optimizer_option(tn_adamw(tn_parameters(net), TN_ADAMW(.lr = 0.5)), 0, "lr") == 0.5);
    /* This one is large enough to load LAPACK. */
    assert(tn_item(tn_linalg_det(tn_eye(100, 100, 0, TN_F64))) == 1);
}

int main(void) {
    tn_scope_begin();
    check_lists();
    check_numbers();
    check_options();
    check_calls();
#ifdef __cplusplus
    auto shape = TN_SHAPE(2, 3);
    auto options = TN_ADAMW(.lr = 0.25);
    options->beta1 = 0.5;
    const tn_adamw_options *kept = options;
    assert(last_of(shape) == 3 && kept->lr == 0.25 && kept->beta1 == 0.5);
#endif
    if (tn_scope_end() == TN_OK)
        return 0;
    fprintf(stderr, "%s\n", tn_last_error()->message);
    return 1;
}
