/* TN_PRIMITIVE_MATMUL: turns tensors into as few and as large matrix products as their strides
 * allow, and shares those between the threads. */
#include "kernel/matmul.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/gemm.h"
#include "backend/cpu/pointwise.h"
#include "backend/cpu/threads.h"
#include "core/memory.h"

enum { A, B, C, OPERANDS };
enum { STACK_SPACE = 8192 };

typedef struct {
    int64_t size;
    int64_t strides[OPERANDS];
} batch_axis;

/* How many pieces each size of one product is cut into. */
typedef struct {
    int m, n, k;
} grid;

typedef struct {
    tn_gemm gemm; /* the first of the batch */
    tn_dtype dtype;
    int64_t itemsize, count;
    grid cuts;
    char *space; /* `space_bytes` for each part */
    int64_t space_bytes;
    char *partials; /* a dense [m, n] for each piece of k but the first */
    int rank;
    batch_axis batch[TN_MAX_RANK]; /* the fastest first */
} product;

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
static void transpose_product(product *p) {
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
static bool fold_axis(const batch_axis *axis, int operand, int64_t *size, int64_t *stride,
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

static void add_batch_axis(product *p, const batch_axis *axis) {
    tn_gemm *g = &p->gemm;
    if (fold_axis(axis, A, &g->m, &g->a.row_stride, &g->c.row_stride, g->c.column_stride == 1) ||
        fold_axis(axis, B, &g->n, &g->b.column_stride, &g->c.column_stride, g->c.row_stride == 1))
        return;
    p->batch[p->rank++] = *axis;
    p->count *= axis->size;
}

/* Fills in `p` but for its bias and threads. Returns whether its columns are still those of `c`. */
static bool describe(product *p, const tn_matmul_params *params, const tn_tensor *a,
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
    p->dtype = c->dtype, p->itemsize = tn_itemsize(c->dtype);
    p->rank = 0, p->count = 1;
    for (int i = 3; i <= c->rank; i++) {
        batch_axis axis = {c->shape[c->rank - i],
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

/* A rough time on one core: arithmetic, memory traffic and a cost for each call. */
static double nanoseconds(const product *p) {
    double m = (double)p->gemm.m, n = (double)p->gemm.n, k = (double)p->gemm.k;
    double bytes = (double)p->itemsize, arithmetic = m * n * k * (p->gemm.complex ? 2 : 1) / 500;
    return (double)p->count * (20 + bytes * (arithmetic + (m * k + k * n + m * n) / 200));
}

/* Columns are handed out in units that fill whole vectors. */
static int64_t column_unit(const product *p) {
    return (p->gemm.n >= 512 ? 256 : 64) / p->itemsize;
}

/* Where piece `index` of `pieces` starts, at a multiple of `unit`. */
static int64_t cut_at(int64_t size, int64_t unit, int index, int pieces) {
    int64_t at = ((size + unit - 1) / unit * index + pieces - 1) / pieces * unit;
    return at < size ? at : size;
}

/* The cycles that the largest piece takes. Cutting the columns costs extra, because the ops before
 * and after hand each thread whole rows. */
static double piece_cost(const product *p, grid cuts) {
    double m = (double)cut_at(p->gemm.m, 1, 1, cuts.m), k = (double)p->gemm.k / cuts.k;
    double n = (double)cut_at(p->gemm.n, column_unit(p), 1, cuts.n);
    double cost = m * n * k / 32 + m * k / 8 + k * n / 6;
    if (cuts.n > 1)
        cost += m * n / 8;
    if (cuts.k > 1)
        cost += (double)p->gemm.m * (double)p->gemm.n * cuts.k / 2 + 500;
    return cost;
}

static grid choose_cuts(const product *p, int parts) {
    grid best = {parts, 1, 1};
    double lowest = piece_cost(p, best);
    for (int k = 1; k <= (p->count == 1 ? parts : 1) && k <= p->gemm.k; k++) {
        for (int n = 1; parts % k == 0 && n <= parts / k; n++) {
            grid cuts = {parts / k / n, n, k};
            double cost = parts / k % n == 0 ? piece_cost(p, cuts) : lowest;
            if (cost < lowest)
                best = cuts, lowest = cost;
        }
    }
    return best;
}

static void step_along(tn_gemm *g, const batch_axis *axis, int64_t bytes) {
    g->a.data += axis->strides[A] * bytes;
    g->b.data += axis->strides[B] * bytes;
    g->c.data += axis->strides[C] * bytes;
}

/* Does `g`, a piece of the first product, for each from `begin` to before `end`. */
static void run_batch(const product *p, tn_gemm *g, int64_t begin, int64_t end, int part) {
    const tn_gemm_kernels *kernels = tn_find_gemm(p->dtype);
    int64_t index[TN_MAX_RANK], rest = begin;
    for (int i = 0; i < p->rank; i++) {
        index[i] = rest % p->batch[i].size;
        rest /= p->batch[i].size;
        step_along(g, &p->batch[i], index[i] * p->itemsize);
    }
    for (int64_t item = begin; item < end; item++) {
        kernels->multiply(g, p->space + part * p->space_bytes);
        for (int i = 0; i < p->rank; i++) {
            if (++index[i] < p->batch[i].size) {
                step_along(g, &p->batch[i], p->itemsize);
                break;
            }
            step_along(g, &p->batch[i], (1 - index[i]) * p->itemsize);
            index[i] = 0;
        }
    }
}

static void run_whole_products(void *context, int64_t begin, int64_t end, int part) {
    const product *p = context;
    tn_gemm g = p->gemm;
    run_batch(p, &g, begin, end, part);
}

static tn_matrix partial_sum(const product *p, int piece) {
    int64_t n = p->gemm.n;
    return (tn_matrix){p->partials + (piece - 1) * p->gemm.m * n * p->itemsize, n, 1};
}

static void run_piece(void *context, int64_t begin, int64_t end, int part) {
    (void)begin, (void)end;
    const product *p = context;
    grid cuts = p->cuts, at = {part / cuts.n % cuts.m, part % cuts.n, part / cuts.n / cuts.m};
    tn_gemm g = p->gemm;
    if (at.k > 0)
        g.c = partial_sum(p, at.k), g.bias = NULL, g.accumulate = false;
    int64_t row = cut_at(g.m, 1, at.m, cuts.m), depth = cut_at(g.k, 1, at.k, cuts.k);
    int64_t column = cut_at(g.n, column_unit(p), at.n, cuts.n);
    g.m = cut_at(g.m, 1, at.m + 1, cuts.m) - row;
    g.n = cut_at(g.n, column_unit(p), at.n + 1, cuts.n) - column;
    g.k = cut_at(g.k, 1, at.k + 1, cuts.k) - depth;
    if (g.m == 0 || g.n == 0)
        return;
    g.a = tn_matrix_from(g.a, row, depth, p->itemsize);
    g.b = tn_matrix_from(g.b, depth, column, p->itemsize);
    g.c = tn_matrix_from(g.c, row, column, p->itemsize);
    if (g.bias)
        g.bias += column * p->itemsize;
    run_batch(p, &g, 0, p->count, part);
}

static void add_partial_sums(const product *p) {
    tn_pointwise_kernel *add = tn_find_pointwise(TN_OP_add, p->dtype);
    for (int piece = 1; piece < p->cuts.k; piece++) {
        for (int64_t i = 0; i < p->gemm.m; i++) {
            char *row = tn_matrix_from(p->gemm.c, i, 0, p->itemsize).data;
            add(p->gemm.n, row, row, tn_matrix_from(partial_sum(p, piece), i, 0, p->itemsize).data,
                NULL);
        }
    }
}

static tn_status run_product(product *p) {
    _Alignas(TN_ALIGNMENT) char small[STACK_SPACE];
    p->space_bytes = tn_gemm_space(p->gemm.k, p->gemm.n, p->dtype);
    int parts = tn_parts(INT64_MAX, nanoseconds(p));
    bool whole = parts == 1 || p->count % parts == 0 || p->count >= 4 * (int64_t)parts;
    p->cuts = whole ? (grid){1, 1, 1} : choose_cuts(p, parts);
    int64_t bytes = parts * p->space_bytes + (p->cuts.k - 1) * p->gemm.m * p->gemm.n * p->itemsize;
    p->space = bytes <= STACK_SPACE ? small : tn_block_alloc((size_t)bytes);
    if (!p->space)
        return TN_ERROR_OUT_OF_MEMORY;
    p->partials = p->space + parts * p->space_bytes;
    tn_parallel(parts, whole ? p->count : parts, whole ? run_whole_products : run_piece, p);
    if (p->cuts.k > 1)
        add_partial_sums(p);
    if (p->space != small)
        tn_block_free(p->space);
    return TN_OK;
}

/* The product of operands whose dtype has kernels, into a `c` that they can write. */
static tn_status multiply(const tn_matmul_params *params, tn_tensor *a, tn_tensor *b,
                          tn_tensor *bias, tn_tensor *c) {
    product p;
    bool same_columns = describe(&p, params, a, b, c);
    if (bias && same_columns && is_row(bias, p.gemm.n)) {
        p.gemm.bias = tn_address(bias);
    } else if (bias) {
        TN_TRY(tn_cpu_copy(c, bias));
        p.gemm.accumulate = true;
    }
    return run_product(&p);
}

/* `t` in a dtype that has kernels, in its own order and with its broadcasts not expanded. */
static tn_tensor *widen(tn_tensor *t, tn_dtype dtype) {
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(t));
    for (int i = 0; i < t->rank - 2; i++)
        if (t->strides[i] == 0)
            shape.sizes[i] = 1;
    int64_t order[TN_MAX_RANK];
    tn_stride_order(tn_dims_ints(&shape), t->strides, order);
    tn_tensor *view = tn_tensor_view(t, tn_dims_ints(&shape), t->strides, t->offset);
    tn_tensor *wide = view ? tn_cpu_dense(view, dtype, order) : NULL;
    tn_release(view);
    return wide;
}

static tn_status multiply_through_copies(const tn_launch *launch, tn_dtype dtype) {
    tn_tensor *c = launch->outputs.values[0], *inputs[3] = {NULL, NULL, NULL};
    tn_tensor *result = tn_tensor_alloc(launch->op, tn_shape_of(c), dtype, NULL);
    bool ready = result;
    for (int i = 0; ready && i < launch->inputs.count; i++)
        ready = (inputs[i] = widen(launch->inputs.values[i], dtype));
    tn_status status = ready ? multiply(launch->params, inputs[0], inputs[1], inputs[2], result)
                             : tn_last_error()->code;
    if (!status)
        status = tn_cpu_copy(c, result);
    for (int i = 0; i < 3; i++)
        tn_release(inputs[i]);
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
        return multiply_through_copies(launch, tn_isdtype(c->dtype, TN_KIND_FLOAT) ? TN_F32 : TN_I32);
    if (c->conj || !has_adjacent_axis(c))
        return multiply_through_copies(launch, c->dtype);
    return multiply(launch->params, a, b, bias, c);
}
