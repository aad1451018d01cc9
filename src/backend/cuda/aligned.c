/* The fast kernels need each matrix's rows in memory to start on, and to fill, multiples of 16
 * bytes; the others take up to eight times as long. So a matrix whose rows start elsewhere is
 * copied, and the few rows, columns or terms past the last multiple are a product of their own. */
#include "backend/cuda/aligned.h"

#include "backend/gpu/primitives.h"
#include "core/integer.h"
#include "kernel/matmul.h"

#include <string.h>

#define LEAST_WORK 0x1p30 /* below this the added kernels cost more than they save */

enum { UNIT = 8, ROW_UNIT = 64 }; /* elements in 16 bytes, and in a line of the cache */
enum { A, B, BIAS, C, OPERANDS };
enum { M, N, K, SIZES };

/* The sizes that each operand's rows and columns run along. */
static const int sizes_of[OPERANDS][2] = {
    [A] = {M, K}, [B] = {K, N}, [BIAS] = {M, N}, [C] = {M, N}};

typedef struct {
    tn_gpu *gpu;
    const tn_blas *blas;
    const char *op;
    tn_tensor *operands[OPERANDS]; /* owned; none is transposed by a flag, and the bias is like C */
    int64_t sizes[SIZES];
    bool done;
} product;

/* Which of its last two axes a matrix's rows in memory run along. */
static int inner_axis(const tn_tensor *t) {
    return t->strides[t->rank - 1] != 1 && t->strides[t->rank - 2] == 1 ? 0 : 1;
}

static bool starts_are_aligned(const tn_tensor *t) {
    bool aligned = (uintptr_t)tn_address(t) % 16 == 0;
    for (int axis = 0; axis < t->rank; axis++)
        aligned &= t->shape[axis] == 1 ||
                   (axis == t->rank - 2 + inner_axis(t) ? t->strides[axis] == 1
                                                        : t->strides[axis] % UNIT == 0);
    return aligned;
}

static int64_t remainder_along(const product *p, int size) {
    bool matters = false;
    for (int i = 0; i < OPERANDS; i++)
        matters |= i != BIAS && sizes_of[i][inner_axis(p->operands[i])] == size;
    return matters && p->sizes[size] > UNIT ? p->sizes[size] % UNIT : 0;
}

/* Some of the rows and columns that `t` has, or has room for. NULL after raising. */
static tn_tensor *window(const tn_tensor *t, const int64_t starts[2], const int64_t sizes[2]) {
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(t));
    const int64_t *strides = t->strides + t->rank - 2;
    memcpy(shape.sizes + t->rank - 2, sizes, 2 * sizeof *sizes);
    return tn_tensor_view(t, tn_dims_ints(&shape), t->strides,
                          t->offset + starts[0] * strides[0] + starts[1] * strides[1]);
}

/* New matrices that lie as those of `like` do, but with these sizes and aligned starts. */
static tn_tensor *aligned_like(tn_gpu *gpu, const tn_tensor *like, const int64_t sizes[2],
                               tn_dtype dtype) {
    int rows = like->rank - 2, inner = inner_axis(like);
    int64_t order[TN_MAX_RANK];
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(like));
    for (int axis = 0; axis < rows; axis++)
        order[axis] = axis;
    order[rows] = rows + !inner;
    order[rows + 1] = rows + inner;
    shape.sizes[rows + !inner] = sizes[!inner];
    shape.sizes[rows + inner] = (sizes[inner] + ROW_UNIT - 1) / ROW_UNIT * ROW_UNIT;
    tn_tensor *whole = tn_gpu_tensor(gpu, tn_dims_ints(&shape), dtype, order);
    tn_tensor *used = whole ? window(whole, (int64_t[]){0, 0}, sizes) : NULL;
    tn_release(whole);
    return used;
}

/* Replaces a factor by an aligned copy, with zeros for the terms that it lacks. */
static tn_status copy_factor(product *p, int factor) {
    tn_tensor *old = p->operands[factor];
    const int64_t *had = old->shape + old->rank - 2;
    int64_t sizes[] = {p->sizes[sizes_of[factor][0]], p->sizes[sizes_of[factor][1]]};
    tn_tensor *copy = p->operands[factor] = aligned_like(p->gpu, old, sizes, old->dtype);
    int64_t starts[] = {0, 0};
    tn_tensor *values = copy ? window(copy, starts, had) : NULL;
    int summed = factor == A;
    sizes[summed] -= starts[summed] = had[summed];
    tn_tensor *zeros = values ? window(copy, starts, sizes) : NULL;
    bool copied = zeros && !tn_gpu_copy(p->gpu, values, old) && !tn_gpu_zero(p->gpu, zeros);
    tn_release(old);
    tn_release(values);
    tn_release(zeros);
    return copied ? TN_OK : tn_raised();
}

/* Zeros for the missing terms cost a copy of both factors. Adding the last few terms afterwards
 * costs three more passes over the result, which waits in f32 so that it is rounded once. */
static tn_status align(product *p) {
    int64_t odd_terms = remainder_along(p, K), spared = 0;
    for (int i = A; i <= B; i++)
        spared += starts_are_aligned(p->operands[i]) ? p->operands[i]->count : 0;
    tn_tensor *c = p->operands[C];
    bool pads = odd_terms && spared < 4 * c->count, waits = odd_terms && !pads;
    p->sizes[K] += pads ? UNIT - odd_terms : 0;
    for (int i = A; i <= B; i++)
        if (pads || !starts_are_aligned(p->operands[i]))
            TN_TRY(copy_factor(p, i));
    if (!waits && starts_are_aligned(c))
        return TN_OK;
    p->operands[C] = aligned_like(p->gpu, c, p->sizes, waits ? TN_F32 : c->dtype);
    tn_release(c);
    return p->operands[C] ? TN_OK : tn_raised();
}

/* One block of the product. One that starts past the first term adds to what is there. */
static tn_status multiply_block(product *p, const int64_t *starts, const int64_t *sizes) {
    static const tn_matmul_params plain;
    tn_tensor *parts[OPERANDS] = {NULL};
    bool made = true;
    for (int i = 0; made && i < OPERANDS; i++) {
        const tn_tensor *whole = p->operands[i == BIAS && starts[K] ? C : i];
        int rows = sizes_of[i][0], columns = sizes_of[i][1];
        made = !whole || (parts[i] = window(whole, (int64_t[]){starts[rows], starts[columns]},
                                            (int64_t[]){sizes[rows], sizes[columns]}));
    }
    tn_launch launch = {TN_PRIMITIVE_MATMUL,          p->op,         &plain, sizeof plain,
                        {parts, parts[BIAS] ? 3 : 2}, {parts + C, 1}};
    p->done = false;
    tn_status status = made ? tn_blas_matmul(p->gpu, p->blas, &launch, &p->done) : tn_raised();
    for (int i = 0; i < OPERANDS; i++)
        tn_release(parts[i]);
    return status;
}

/* Bit s of a block's number says whether it has the remainder along size s, or all but that. */
static tn_status multiply_blocks(product *p) {
    for (int block = 0; p->done && block < 1 << SIZES; block++) {
        int64_t starts[SIZES], sizes[SIZES];
        for (int s = 0; s < SIZES; s++) {
            int64_t most = p->sizes[s] - remainder_along(p, s);
            starts[s] = block >> s & 1 ? most : 0;
            sizes[s] = block >> s & 1 ? p->sizes[s] - most : most;
        }
        if (sizes[M] && sizes[N] && sizes[K])
            TN_TRY(multiply_block(p, starts, sizes));
    }
    return TN_OK;
}

static tn_tensor *as_factor(const tn_tensor *t, bool transposed) {
    tn_tensor *view = tn_tensor_alias(t);
    for (int i = 0; view && transposed && i < 2; i++) {
        view->shape[t->rank - 1 - i] = t->shape[t->rank - 2 + i];
        view->strides[t->rank - 1 - i] = t->strides[t->rank - 2 + i];
    }
    return view;
}

static tn_tensor *broadcast_like(const tn_tensor *t, const tn_tensor *like) {
    int64_t strides[TN_MAX_RANK];
    for (int back = 1; back <= like->rank; back++)
        strides[like->rank - back] =
            tn_size_from_end(tn_shape_of(t), back) == 1 ? 0 : t->strides[t->rank - back];
    return tn_tensor_view(t, tn_shape_of(like), strides, t->offset);
}

static tn_status multiply(product *p, const tn_launch *launch) {
    const tn_matmul_params *params = launch->params;
    tn_tensor *const *inputs = launch->inputs.values, *output = launch->outputs.values[0];
    p->operands[C] = tn_retain(output);
    for (int i = 0; i < launch->inputs.count; i++)
        if (!(p->operands[i] = i == BIAS ? broadcast_like(inputs[i], output)
                                         : as_factor(inputs[i], params->transposed[i])))
            return tn_raised();
    p->sizes[M] = tn_size(output, -2);
    p->sizes[N] = tn_size(output, -1);
    p->sizes[K] = tn_size(p->operands[A], -1);
    TN_TRY(align(p));
    TN_TRY(multiply_blocks(p));
    return p->done && p->operands[C] != output ? tn_gpu_copy(p->gpu, output, p->operands[C])
                                               : TN_OK;
}

tn_status tn_aligned_matmul(tn_gpu *gpu, const tn_blas *blas, const tn_launch *launch, bool *done) {
    tn_tensor *output = launch->outputs.values[0];
    double work = tn_matmul_work(launch), depth = work / (double)output->count;
    bool thin = tn_least(tn_size(output, -2), tn_size(output, -1)) < ROW_UNIT || depth < ROW_UNIT;
    if ((output->dtype != TN_F16 && output->dtype != TN_BF16) || work < LEAST_WORK || thin)
        return tn_blas_matmul(gpu, blas, launch, done);
    product p = {.gpu = gpu, .blas = blas, .op = launch->op, .done = true};
    tn_status status = multiply(&p, launch);
    *done = p.done;
    for (int i = 0; i < OPERANDS; i++)
        tn_release(p.operands[i]);
    return status;
}
