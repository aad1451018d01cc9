/* TN_PRIMITIVE_MATMUL: turns tensors into as few and as large matrix products as their strides
 * allow, and widens those whose dtype has no kernel. */
#include "kernel/matmul.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/products.h"

enum { A, B, C };

static tn_matrix matrix_of(const tn_tensor *t, bool transposed) {
    tn_matrix x = {tn_address(t), t->strides[t->rank - 2], t->strides[t->rank - 1]};
    return transposed ? tn_transposed(x) : x;
}

/* The stride of `t` along an axis that is counted from the end, under broadcasting. */
static int64_t broadcast_stride(const tn_tensor *t, int from_end) {
    int axis = t->rank - from_end;
    return axis < 0 || t->shape[axis] == 1 ? 0 : t->strides[axis];
}

/* Makes the same product by way of its transpose. */
static void transpose_product(tn_products *p) {
    tn_gemm *g = &p->gemm, old = *g;
    g->m = old.n, g->a = tn_transposed(old.b), g->conj_a = old.conj_b;
    g->n = old.m, g->b = tn_transposed(old.a), g->conj_b = old.conj_a;
    g->c = tn_transposed(old.c);
    for (int i = 0; i < p->rank; i++) {
        int64_t *strides = p->batch[i].strides, of_a = strides[A];
        strides[A] = strides[B];
        strides[B] = of_a;
    }
}

/* Joins a batch axis to the `size` rows or columns that an operand and c share, if the strides
 * allow it. c must keep an axis along which its elements are adjacent. */
static bool fold_axis(const tn_batch_axis *axis, int operand, int64_t *size, int64_t *stride,
                      int64_t *c_stride, bool c_has_adjacent_axis) {
    if (axis->strides[operand == A ? B : A] != 0)
        return false;
    if (*size == 1 && (c_has_adjacent_axis || axis->strides[C] == 1)) {
        *stride = axis->strides[operand];
        *c_stride = axis->strides[C];
    } else if (axis->strides[operand] != *size * *stride || axis->strides[C] != *size * *c_stride) {
        return false;
    }
    *size *= axis->size;
    return true;
}

static void add_batch_axis(tn_products *p, const tn_batch_axis *axis) {
    tn_gemm *g = &p->gemm;
    if (fold_axis(axis, A, &g->m, &g->a.row_stride, &g->c.row_stride, g->c.column_stride == 1) ||
        fold_axis(axis, B, &g->n, &g->b.column_stride, &g->c.column_stride, g->c.row_stride == 1))
        return;
    p->batch[p->rank++] = *axis;
    p->count *= axis->size;
}

/* Fills in `p` but for its bias. Returns whether its columns are still those of `c`. */
static bool describe(tn_products *p, const tn_matmul_params *params, const tn_tensor *a,
                     const tn_tensor *b, const tn_tensor *c) {
    tn_gemm *g = &p->gemm;
    int64_t n = c->shape[c->rank - 1];
    *g = (tn_gemm){.m = c->shape[c->rank - 2],
                   .n = n,
                   .k = a->shape[a->rank - 1 - params->transposed[0]],
                   .a = matrix_of(a, params->transposed[0]),
                   .b = matrix_of(b, params->transposed[1]),
                   .c = matrix_of(c, false),
                   .complex = tn_isdtype(c->dtype, TN_KIND_COMPLEX),
                   .conj_a = a->conj,
                   .conj_b = b->conj};
    if (g->m == 1)
        g->a.row_stride = g->c.row_stride = 1;
    if (g->n == 1)
        g->b.column_stride = g->c.column_stride = 1;
    p->kernels = tn_find_gemm(c->dtype);
    p->dtype = c->dtype, p->itemsize = tn_itemsize(c->dtype);
    p->rank = 0, p->count = 1;
    for (int i = 3; i <= c->rank; i++) {
        tn_batch_axis axis = {
            c->shape[c->rank - i],
            {broadcast_stride(a, i), broadcast_stride(b, i), c->strides[c->rank - i]}};
        if (axis.size > 1)
            add_batch_axis(p, &axis);
    }
    /* Vectors run along the rows of c, which a single column would leave almost empty. */
    bool thin = g->n == 1 && g->m > 4 && g->c.row_stride == 1 && g->a.row_stride == 1;
    if (g->c.column_stride == 1 && !thin)
        return g->n == n;
    transpose_product(p);
    return false;
}

/* Whether the kernel can add `bias` to each of its rows of `n` values. */
static bool is_row(const tn_tensor *bias, int64_t n) {
    return bias->count == n && !bias->conj &&
           (n == 1 || (bias->shape[bias->rank - 1] == n && bias->strides[bias->rank - 1] == 1));
}

/* Makes the elements of a and b pairs of bf16 along k. */
static void take_pairs(tn_products *p) {
    tn_gemm *g = &p->gemm;
    p->kernels = tn_find_bf16_gemm();
    g->k /= 2, g->a.row_stride /= 2, g->b.column_stride /= 2;
    for (int i = 0; i < p->rank; i++)
        p->batch[i].strides[A] /= 2, p->batch[i].strides[B] /= 2;
}

/* The product into a `c` that the kernels can write. a and b have its dtype, but for those that
 * prepare_factor leaves narrow. */
static tn_status multiply(const tn_matmul_params *params, tn_tensor *a, tn_tensor *b,
                          tn_tensor *bias, tn_tensor *c) {
    tn_products p;
    bool same_columns = describe(&p, params, a, b, c);
    bool narrow_a = a->dtype != c->dtype, narrow_b = b->dtype != c->dtype;
    if (narrow_a && narrow_b) {
        take_pairs(&p);
    } else if (narrow_a && same_columns) {
        transpose_product(&p);
        same_columns = false;
    }
    if (bias && same_columns && is_row(bias, p.gemm.n)) {
        p.gemm.bias = tn_address(bias);
    } else if (bias) {
        TN_TRY(tn_cpu_copy(c, bias));
        p.gemm.accumulate = true;
    }
    return narrow_a == narrow_b ? tn_run_products(&p)
                                : tn_multiply_by_halves(&p.gemm, (narrow_a ? a : b)->dtype);
}

/* Whether factor `i` is one large matrix of 16-bit floats that meets only a few vectors. */
static bool is_streamed(const tn_launch *launch, int i) {
    const tn_matmul_params *params = launch->params;
    const tn_tensor *t = launch->inputs.values[i], *c = launch->outputs.values[0];
    int64_t rows = t->shape[t->rank - 2], columns = t->shape[t->rank - 1];
    int64_t vectors = c->count / c->shape[c->rank - 2 + i];
    return tn_isdtype(t->dtype, TN_KIND_FLOAT) && tn_itemsize(t->dtype) == 2 &&
           t->count == rows * columns && rows >= 256 && columns >= 256 &&
           (broadcast_stride(t, 1) == 1 || broadcast_stride(t, 2) == 1) &&
           (i == A ? vectors == 1 : vectors <= 16 && !params->transposed[A]);
}

static bool suits_pairs(const tn_launch *launch) {
    const tn_matmul_params *params = launch->params;
    const tn_tensor *a = launch->inputs.values[A], *b = launch->inputs.values[B],
                    *c = launch->outputs.values[0];
    int64_t k = a->shape[a->rank - 1 - params->transposed[A]];
    return c->dtype == TN_BF16 && k % 2 == 0 && k >= 32 && c->shape[c->rank - 2] > 16 &&
           c->shape[c->rank - 1] > 16 &&
           ((uintptr_t)tn_address(a) | (uintptr_t)tn_address(b)) % 4 == 0 && tn_find_bf16_gemm();
}

/* Factor `i` as the kernels will read it, with its broadcasts not expanded: as a rule in `dtype`
 * and in its own order. A new reference, or NULL after raising. */
static tn_tensor *prepare_factor(const tn_launch *launch, int i, tn_dtype dtype) {
    const tn_matmul_params *params = launch->params;
    tn_tensor *t = launch->inputs.values[i];
    if (is_streamed(launch, i))
        return tn_retain(t);
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(t));
    int64_t order[TN_MAX_RANK];
    for (int axis = 0; axis < t->rank; axis++) {
        order[axis] = axis;
        if (axis < t->rank - 2 && t->strides[axis] == 0)
            shape.sizes[axis] = 1;
    }
    if (suits_pairs(launch)) {
        dtype = TN_BF16;
        if (params->transposed[i] == (i == A))
            order[t->rank - 2] = t->rank - 1, order[t->rank - 1] = t->rank - 2;
    } else if (!is_streamed(launch, i == A ? B : A)) {
        tn_stride_order(tn_dims_ints(&shape), t->strides, order);
    }
    tn_tensor *view = tn_tensor_view(t, tn_dims_ints(&shape), t->strides, t->offset);
    tn_tensor *dense = view ? tn_cpu_dense(view, dtype, order) : NULL;
    tn_release(view);
    return dense;
}

static tn_status multiply_through_copies(const tn_launch *launch, tn_tensor *bias, tn_dtype dtype) {
    tn_tensor *c = launch->outputs.values[0], *a = NULL, *b = NULL, *wide_bias = NULL;
    tn_tensor *result = tn_tensor_alloc(launch->op, tn_shape_of(c), dtype, NULL);
    bool ready = result && (a = prepare_factor(launch, A, dtype)) &&
                 (b = prepare_factor(launch, B, dtype)) &&
                 (!bias || (wide_bias = tn_cpu_dense(bias, dtype, NULL)));
    tn_status status =
        ready ? multiply(launch->params, a, b, wide_bias, result) : tn_last_error()->code;
    if (!status)
        status = tn_cpu_copy(c, result);
    tn_release(a);
    tn_release(b);
    tn_release(wide_bias);
    tn_release(result);
    return status;
}

static tn_status fill_with_bias(tn_tensor *c, tn_tensor *bias) {
    return bias ? tn_cpu_copy(c, bias) : tn_cpu_zero(c);
}

static bool has_adjacent_axis(const tn_tensor *c) {
    return broadcast_stride(c, 1) == 1 || broadcast_stride(c, 2) == 1 ||
           c->shape[c->rank - 1] == 1 || c->shape[c->rank - 2] == 1;
}

tn_status tn_cpu_matmul(const tn_launch *launch) {
    tn_tensor *a = launch->inputs.values[0], *b = launch->inputs.values[1];
    tn_tensor *bias = launch->inputs.count > 2 ? launch->inputs.values[2] : NULL;
    tn_tensor *c = launch->outputs.values[0];
    if (a->count == 0)
        return fill_with_bias(c, bias);
    if (tn_itemsize(c->dtype) < 4)
        return multiply_through_copies(launch, bias,
                                       tn_isdtype(c->dtype, TN_KIND_FLOAT) ? TN_F32 : TN_I32);
    if (c->conj || !has_adjacent_axis(c))
        return multiply_through_copies(launch, bias, c->dtype);
    return multiply(launch->params, a, b, bias, c);
}
