/* The single ops of workloads.py on the C API, and the table of all workloads. */
#include "workloads.h"

#include <string.h>

#define SINGLE_OP(name, result)                                         \
    static tn_tensor *name##_op(const model *m, tn_tensor *const *in) { \
        (void)m;                                                        \
        return result;                                                  \
    }

/* Puts a result in `*slot` and frees the one before, as Python frees its temporaries. */
static void advance(tn_tensor **slot, tn_tensor *result) {
    tn_release(*slot);
    *slot = tn_claim(result);
}

static tn_tensor *ten_ops(tn_tensor *x, tn_tensor *y) {
    tn_tensor *t = NULL;
    advance(&t, tn_multiply(x, y));
    advance(&t, tn_add(t, x));
    advance(&t, tn_multiply(t, tn_scalar_like(x, 0.5)));
    advance(&t, tn_subtract(t, y));
    advance(&t, tn_relu(t));
    advance(&t, tn_multiply(t, t));
    advance(&t, tn_add(t, tn_scalar_like(x, 1)));
    advance(&t, tn_sqrt(t));
    advance(&t, tn_multiply(t, x));
    tn_tensor *result = tn_subtract(t, y);
    tn_release(t);
    return result;
}

static tn_tensor *padded_conv(tn_tensor *x, tn_tensor *weight) {
    int64_t groups = tn_size(x, 1) / tn_size(weight, 1);
    return tn_conv2d(x, weight, NULL, TN_CONV2D(.padding = {1, 1}, .groups = groups));
}

static tn_tensor *diagonal_of_product(tn_tensor *a, tn_tensor *b) {
    return tn_sum(tn_multiply(a, tn_matrix_transpose(b)), TN_AXES(1), false);
}

static tn_tensor *through_svd(tn_tensor *x) {
    tn_tensor *u, *s, *vh;
    tn_linalg_svd(x, TN_FACTORS_REDUCED, &u, &s, &vh, NULL);
    return diagonal_of_product(tn_multiply(u, s), vh);
}

static tn_tensor *through_qr(tn_tensor *x) {
    tn_tensor *q, *r;
    tn_linalg_qr(x, TN_FACTORS_REDUCED, &q, &r);
    return diagonal_of_product(q, r);
}

static tn_tensor *through_eigh(tn_tensor *x) {
    tn_tensor *values, *vectors;
    tn_linalg_eigh(tn_add(x, tn_matrix_transpose(x)), &values, &vectors, NULL);
    return diagonal_of_product(tn_multiply(vectors, values), tn_matrix_transpose(vectors));
}

SINGLE_OP(add, tn_add(in[0], in[1]))
SINGLE_OP(add_transposed, tn_add(in[0], tn_matrix_transpose(in[1])))
SINGLE_OP(multiply, tn_multiply(in[0], in[1]))
SINGLE_OP(scale, tn_multiply(in[0], tn_scalar_like(in[0], 2)))
SINGLE_OP(less, tn_less(in[0], in[1]))
SINGLE_OP(exp, tn_exp(in[0]))
SINGLE_OP(tanh, tn_tanh(in[0]))
SINGLE_OP(chain, ten_ops(in[0], in[1]))
SINGLE_OP(sum, tn_sum(in[0], TN_ALL_AXES, false))
SINGLE_OP(row_sums, tn_sum(in[0], TN_AXES(1), false))
SINGLE_OP(column_sums, tn_sum(in[0], TN_AXES(0), false))
SINGLE_OP(column_variance, tn_var(in[0], TN_AXES(0), 0, false))
SINGLE_OP(row_argmax, tn_argmax(in[0], TN_AXES(1), false))
SINGLE_OP(row_cumulative_sum, tn_cumulative_sum(in[0], 1, false))
SINGLE_OP(row_sort, tn_sort(in[0], 1, false))
SINGLE_OP(permute, tn_contiguous(tn_permute_dims(in[0], TN_AXES(2, 0, 3, 1))))
SINGLE_OP(take_rows, tn_take(in[0], in[1], 0))
SINGLE_OP(slice, tn_slice(in[0], 0, 1, 3, 1))
SINGLE_OP(softmax, tn_softmax(in[0], -1))
SINGLE_OP(layer_norm, tn_layer_norm(in[0], tn_shape(in[1]), in[1], in[2], NULL))
SINGLE_OP(conv, padded_conv(in[0], in[1]))
SINGLE_OP(matmul, tn_matmul(in[0], in[1]))
SINGLE_OP(matmul_row, tn_matmul(in[0], tn_matrix_transpose(in[1])))
SINGLE_OP(einsum, tn_einsum("awb,bsc,wvts,dvc->atd", (tn_tensors){in, 4}))
SINGLE_OP(fft, tn_fft_fft(in[0], NULL))
SINGLE_OP(solve, tn_linalg_solve(in[0], in[1]))
SINGLE_OP(svd, through_svd(in[0]))
SINGLE_OP(qr, through_qr(in[0]))
SINGLE_OP(eigh, through_eigh(in[0]))

static const struct {
    const char *name;
    workload *run;
} workloads[] = {
    {"mlp", mlp_loss},
    {"cnn", cnn_loss},
    {"chargpt", gpt_loss},
    {"gpt2", gpt_loss},
    {"lstm", lstm_loss},
    {"pinn", pinn_loss},
    {"add_16", add_op},
    {"add_64k", add_op},
    {"add_16m", add_op},
    {"add_transposed", add_transposed_op},
    {"add_broadcast", add_op},
    {"exp", exp_op},
    {"tanh", tanh_op},
    {"ten_ops", chain_op},
    {"row_sums", row_sums_op},
    {"column_sums", column_sums_op},
    {"column_variance", column_variance_op},
    {"row_argmax", row_argmax_op},
    {"row_cumulative_sum", row_cumulative_sum_op},
    {"row_sort", row_sort_op},
    {"permute", permute_op},
    {"take_rows", take_rows_op},
    {"softmax", softmax_op},
    {"layer_norm", layer_norm_op},
    {"attention", causal_attention},
    {"conv", conv_op},
    {"depthwise_conv", conv_op},
    {"matmul_8", matmul_op},
    {"matmul_1024", matmul_op},
    {"matmul_f64", matmul_op},
    {"matmul_c128", matmul_op},
    {"matmul_batched", matmul_op},
    {"matmul_row", matmul_row_op},
    {"einsum", einsum_op},
    {"small_solves", solve_op},
    {"svd", svd_op},
    {"qr", qr_op},
    {"eigh", eigh_op},
    {"svd_f64", svd_op},
    {"qr_f64", qr_op},
    {"eigh_f64", eigh_op},
    {"fft_1024", fft_op},
    {"fft_1000", fft_op},
    {"fft_1009", fft_op},
    {"tiny_add", add_op},
    {"tiny_broadcast", multiply_op},
    {"tiny_scale", scale_op},
    {"tiny_compare", less_op},
    {"tiny_exp", exp_op},
    {"tiny_sum", sum_op},
    {"tiny_matmul", matmul_op},
    {"tiny_slice", slice_op},
};

workload *find_workload(const char *name) {
    for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++)
        if (strcmp(workloads[i].name, name) == 0)
            return workloads[i].run;
    return NULL;
}
