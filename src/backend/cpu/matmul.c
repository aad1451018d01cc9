/* TN_PRIMITIVE_MATMUL: turns tensors into as few and as large matrix products as their strides
 * allow, and widens those whose dtype has no kernel. */
#include "kernel/matmul.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/products.h"

enum { A, B, C };
enum { FEW_VECTORS = 16 };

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
    p->gemm = tn_transposed_gemm(p->gemm);
    tn_dtype first = p->stored[A];
    p->stored[A] = p->stored[B], p->stored[B] = first;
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

static bool continues(const tn_batch_axis *axis, const tn_batch_axis *last) {
    for (int i = A; i <= C; i++)
        if (axis->strides[i] != last->strides[i] * last->size)
            return false;
    return true;
}

static void add_batch_axis(tn_products *p, const tn_batch_axis *axis) {
    tn_gemm *g = &p->gemm;
    if (fold_axis(axis, A, &g->m, &g->a.row_stride, &g->c.row_stride, g->c.column_stride == 1) ||
        fold_axis(axis, B, &g->n, &g->b.column_stride, &g->c.column_stride, g->c.row_stride == 1))
        return;
    if (p->rank && continues(axis, &p->batch[p->rank - 1]))
        p->batch[p->rank - 1].size *= axis->size;
    else
        p->batch[p->rank++] = *axis;
    p->count *= axis->size;
}

static tn_dtype sum_dtype(tn_dtype dtype) {
    return tn_itemsize(dtype) >= 4 ? dtype : tn_isdtype(dtype, TN_KIND_FLOAT) ? TN_F32 : TN_I32;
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
    p->dtype = sum_dtype(c->dtype), p->itemsize = tn_itemsize(p->dtype);
    p->kernels = tn_find_gemm(p->dtype);
    p->stored[A] = a->dtype, p->stored[B] = b->dtype, p->stored[C] = c->dtype;
    p->rank = 0, p->count = 1;
    for (int i = 3; i <= c->rank; i++) {
        tn_batch_axis axis = {
            c->shape[c->rank - i],
            {broadcast_stride(a, i), broadcast_stride(b, i), c->strides[c->rank - i]}};
        if (axis.size > 1)
            add_batch_axis(p, &axis);
    }
    /* Tiny products share vectors along the first axis, which must be long for that. */
    for (int i = 1; i < p->rank && p->batch[0].size < 8 && g->m <= 8 && g->n <= 8; i++) {
        tn_batch_axis first = p->batch[0];
        if (p->batch[i].size > first.size)
            p->batch[0] = p->batch[i], p->batch[i] = first;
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
    p->stored[A] = p->stored[B] = TN_F32;
    g->k = (g->k + 1) / 2, g->a.row_stride /= 2, g->b.column_stride /= 2;
    for (int i = 0; i < p->rank; i++)
        p->batch[i].strides[A] /= 2, p->batch[i].strides[B] /= 2;
}

/* The product into a `c` that the kernels can write. a and b have the dtype of its sums, but for
 * those that prepare_factor leaves narrow or makes `pairs` of. */
static tn_status multiply(const tn_matmul_params *params, tn_tensor *a, tn_tensor *b,
                          tn_tensor *bias, tn_tensor *c, bool pairs) {
    tn_products p;
    bool same_columns = describe(&p, params, a, b, c);
    if (pairs)
        take_pairs(&p);
    if (bias && same_columns && is_row(bias, p.gemm.n)) {
        p.gemm.bias = tn_address(bias);
    } else if (bias) {
        TN_TRY(tn_cpu_copy(c, bias));
        p.gemm.accumulate = true;
    }
    return tn_run_products(&p);
}

/* Whether factor `i` is made of narrow matrices that meet only a few vectors each, and are large
 * enough to be widened one by one. */
static bool is_streamed(const tn_launch *launch, int i) {
    const tn_tensor *t = launch->inputs.values[i], *c = launch->outputs.values[0];
    int64_t size = t->shape[t->rank - 2] * t->shape[t->rank - 1], own = c->shape[c->rank - 2 + i];
    return tn_itemsize(t->dtype) < 4 && size >= (own == 1 ? 256 : 1024) &&
           c->count / own / (t->count / size) <= FEW_VECTORS &&
           (broadcast_stride(t, 1) == 1 || broadcast_stride(t, 2) == 1);
}

static bool suits_pairs(const tn_launch *launch) {
    const tn_matmul_params *params = launch->params;
    const tn_tensor *a = launch->inputs.values[A], *c = launch->outputs.values[0];
    return c->dtype == TN_BF16 && a->shape[a->rank - 1 - params->transposed[A]] >= 24 &&
           c->shape[c->rank - 2] > FEW_VECTORS && c->shape[c->rank - 1] > FEW_VECTORS &&
           tn_find_bf16_gemm();
}

/* `t`, which is bf16, dense in `order` but for a zero after each run of odd length, and with its
 * pairs aligned. A new reference, or NULL after raising. */
static tn_tensor *in_pairs(const char *op, tn_tensor *t, const int64_t *order) {
    int64_t k = order[t->rank - 1];
    if (t->shape[k] % 2 == 0 && (uintptr_t)tn_address(t) % 4 == 0)
        return tn_cpu_dense(t, TN_BF16, order);
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(t));
    int64_t even = shape.sizes[k] += t->shape[k] % 2;
    tn_tensor *padded = tn_tensor_alloc(op, tn_dims_ints(&shape), TN_BF16, order);
    if (!padded)
        return NULL;
    for (int64_t i = even - 1; i < padded->count; i += even)
        ((uint16_t *)tn_address(padded))[i] = 0;
    tn_tensor *view = tn_tensor_view(padded, tn_shape_of(t), padded->strides, 0);
    tn_release(padded);
    if (view && tn_cpu_copy(view, t)) {
        tn_release(view);
        return NULL;
    }
    return view;
}

/* Takes `dense`, and gives its axes of size 1 their sizes in `t`. */
static tn_tensor *spread_again(tn_tensor *dense, const tn_tensor *t) {
    int64_t strides[TN_MAX_RANK];
    for (int axis = 0; axis < t->rank; axis++)
        strides[axis] = broadcast_stride(dense, t->rank - axis);
    tn_tensor *view = tn_tensor_view(dense, tn_shape_of(t), strides, dense->offset);
    tn_release(dense);
    return view;
}

/* Factor `i` as the kernels will read it, with its broadcasts not expanded: as a rule in `dtype`
 * and in its own order. A new reference, or NULL after raising. */
static tn_tensor *prepare_factor(const tn_launch *launch, int i, tn_dtype dtype, bool pairs) {
    const tn_matmul_params *params = launch->params;
    tn_tensor *t = launch->inputs.values[i];
    if (is_streamed(launch, i))
        return tn_retain(t);
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(t));
    int64_t order[TN_MAX_RANK];
    for (int axis = 0; axis < t->rank; axis++) {
        order[axis] = axis;
        if (t->strides[axis] == 0 && (axis < t->rank - 2 || !pairs))
            shape.sizes[axis] = 1;
    }
    if (!pairs)
        tn_stride_order(tn_dims_ints(&shape), t->strides, order);
    else if (params->transposed[i] == (i == A))
        order[t->rank - 2] = t->rank - 1, order[t->rank - 1] = t->rank - 2;
    tn_tensor *view = tn_tensor_view(t, tn_dims_ints(&shape), t->strides, t->offset);
    tn_tensor *dense = !view   ? NULL
                       : pairs ? in_pairs(launch->op, view, order)
                               : tn_cpu_dense(view, dtype, order);
    tn_release(view);
    return dense && dense->count < t->count ? spread_again(dense, t) : dense;
}

/* Whether a narrow c is of large matrices with short sums, and takes the bias as a row. */
static bool is_written_in_blocks(const tn_launch *launch, const tn_tensor *bias) {
    const tn_matmul_params *params = launch->params;
    const tn_tensor *a = launch->inputs.values[A], *c = launch->outputs.values[0];
    int64_t m = c->shape[c->rank - 2], n = c->shape[c->rank - 1];
    return tn_itemsize(c->dtype) < 4 &&
           a->shape[a->rank - 1 - params->transposed[A]] <= TN_SHORT_SUM && m > 1 && n > 1 &&
           m * n >= 2048 && tn_cpu_is_dense_as(c, c->dtype, NULL) && (!bias || is_row(bias, n));
}

static tn_status multiply_through_copies(const tn_launch *launch, tn_tensor *bias) {
    tn_tensor *c = launch->outputs.values[0], *a = NULL, *b = NULL, *wide_bias = NULL;
    tn_dtype dtype = sum_dtype(c->dtype);
    bool in_blocks = is_written_in_blocks(launch, bias), pairs = !in_blocks && suits_pairs(launch);
    tn_tensor *result =
        in_blocks ? tn_retain(c) : tn_tensor_alloc(launch->op, tn_shape_of(c), dtype, NULL);
    bool ready = result && (a = prepare_factor(launch, A, dtype, pairs)) &&
                 (b = prepare_factor(launch, B, dtype, pairs)) &&
                 (!bias || (wide_bias = tn_cpu_dense(bias, dtype, NULL)));
    tn_status status =
        ready ? multiply(launch->params, a, b, wide_bias, result, pairs) : tn_raised();
    if (!status && !in_blocks)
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
    if (tn_itemsize(c->dtype) < 4 || c->conj || !has_adjacent_axis(c))
        return multiply_through_copies(launch, bias);
    return multiply(launch->params, a, b, bias, c, false);
}
