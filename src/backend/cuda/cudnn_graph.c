/* Writing a cuDNN graph down. */
#include "backend/cuda/cudnn_graph.h"

static tn_cudnn_value *append(tn_cudnn_graph *graph, tn_cudnn_value value) {
    graph->values[graph->count] = value;
    return &graph->values[graph->count++];
}

static tn_cudnn_layout dense(const int64_t *shape, int64_t rows, int64_t columns) {
    int64_t size = rows * columns;
    return (tn_cudnn_layout){{shape[0], shape[1], rows, columns},
                             {shape[1] * size, size, columns, 1}};
}

tn_cudnn_layout tn_cudnn_transposed(tn_cudnn_layout x) {
    return (tn_cudnn_layout){{x.shape[0], x.shape[1], x.shape[3], x.shape[2]},
                             {x.strides[0], x.strides[1], x.strides[3], x.strides[2]}};
}

tn_cudnn_value *tn_cudnn_input(tn_cudnn_graph *graph, int slot, tn_dtype dtype,
                               tn_cudnn_layout layout) {
    return append(graph, (tn_cudnn_value){TN_CUDNN_INPUT, {NULL}, layout, dtype, slot, false});
}

tn_cudnn_value *tn_cudnn_number(tn_cudnn_graph *graph, int slot) {
    tn_cudnn_layout one = {{1, 1, 1, 1}, {1, 1, 1, 1}};
    return append(graph, (tn_cudnn_value){TN_CUDNN_INPUT, {NULL}, one, TN_F32, slot, true});
}

tn_cudnn_value *tn_cudnn_apply(tn_cudnn_graph *graph, tn_cudnn_op op, const tn_cudnn_value *a,
                               const tn_cudnn_value *b, const tn_cudnn_value *c) {
    const int64_t *shape = a->layout.shape;
    int64_t columns = shape[3];
    if (op == TN_CUDNN_MATMUL)
        columns = b->layout.shape[3];
    if (op == TN_CUDNN_ROW_SUM || op == TN_CUDNN_ROW_MAX)
        columns = 1;
    tn_cudnn_layout layout =
        op == TN_CUDNN_TRANSPOSE ? tn_cudnn_transposed(a->layout) : dense(shape, shape[2], columns);
    bool counts = op == TN_CUDNN_ROW_NUMBER || op == TN_CUDNN_COLUMN_NUMBER;
    tn_dtype dtype = counts ? TN_I32 : op == TN_CUDNN_AT_LEAST ? TN_BOOL : TN_F32;
    return append(graph, (tn_cudnn_value){op, {a, b, c}, layout, dtype, -1, false});
}
