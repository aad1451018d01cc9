#include "backend/gpu/blas.h"

#include "backend/gpu/primitives.h"
#include "backend/gpu/state.h"
#include "kernel/matmul.h"

#include <limits.h>

enum { A, B, C, OPERANDS };
enum { TINY_SIDE = 8 };

static int64_t depth_of(const tn_launch *launch) {
    const tn_matmul_params *params = launch->params;
    return tn_size_from_end(tn_shape_of(launch->inputs.values[A]), params->transposed[A] ? 2 : 1);
}

double tn_matmul_work(const tn_launch *launch) {
    return (double)launch->outputs.values[0]->count * (double)depth_of(launch);
}

bool tn_matmul_is_tiny(const tn_launch *launch) {
    tn_ints shape = tn_shape_of(launch->outputs.values[0]);
    return tn_size_from_end(shape, 1) <= TINY_SIDE && tn_size_from_end(shape, 2) <= TINY_SIDE &&
           depth_of(launch) <= TINY_SIDE;
}

/* The stride of an axis counted from the end, once the tensor is broadcast. */
static int64_t step_from_end(const tn_tensor *t, int axis) {
    return tn_size_from_end(tn_shape_of(t), axis) == 1 ? 0 : t->strides[t->rank - axis];
}

/* Whether one step leads from each of t's matrices to the next, in the output's batch. */
static bool find_batch_step(const tn_tensor *t, const tn_tensor *output, int64_t *step) {
    int64_t matrices = 1;
    *step = 0;
    for (int axis = 3; axis <= output->rank; axis++) {
        int64_t size = output->shape[output->rank - axis];
        if (matrices == 1)
            *step = size == 1 ? 0 : step_from_end(t, axis);
        else if (size > 1 && step_from_end(t, axis) != *step * matrices)
            return false;
        matrices *= size;
    }
    return *step >= 0;
}

static bool find_row_step(const tn_tensor *t, int rows_axis, int columns_axis, int64_t *step) {
    int64_t rows = tn_size_from_end(tn_shape_of(t), rows_axis);
    int64_t columns = tn_size_from_end(tn_shape_of(t), columns_axis);
    *step = rows == 1 ? columns : step_from_end(t, rows_axis);
    return (columns == 1 || step_from_end(t, columns_axis) == 1) && *step >= columns &&
           *step <= INT_MAX;
}

static bool describe(const tn_tensor *t, const tn_tensor *output, tn_blas_matrix *matrix) {
    matrix->address = tn_address(t);
    matrix->transposed = !find_row_step(t, 2, 1, &matrix->row_step);
    return !t->conj && (!matrix->transposed || find_row_step(t, 1, 2, &matrix->row_step)) &&
           find_batch_step(t, output, &matrix->batch_step);
}

/* The input or a copy of it, which is broadcast only if it must be. NULL after raising. */
static tn_tensor *usable_input(tn_gpu *gpu, tn_tensor *input, const tn_tensor *output,
                               tn_blas_matrix *matrix) {
    if (describe(input, output, matrix))
        return tn_retain(input);
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(output));
    int64_t own_matrices = 1;
    for (int axis = 3; axis <= input->rank; axis++)
        own_matrices *= step_from_end(input, axis) ? input->shape[input->rank - axis] : 1;
    tn_tensor *source = tn_tensor_alias(input);
    if (!source)
        return NULL;
    for (int axis = 1; axis <= shape.rank; axis++)
        if (axis <= 2)
            shape.sizes[shape.rank - axis] = input->shape[input->rank - axis];
        else if (own_matrices == 1)
            shape.sizes[shape.rank - axis] = 1;
    for (int axis = 0; own_matrices == 1 && axis < source->rank - 2; axis++) {
        source->count /= source->shape[axis];
        source->shape[axis] = 1;
    }
    tn_tensor *copy = tn_gpu_tensor(gpu, tn_dims_ints(&shape), input->dtype, NULL);
    if (copy && tn_gpu_copy(gpu, copy, source) == TN_OK) {
        describe(copy, output, matrix);
    } else {
        tn_release(copy);
        copy = NULL;
    }
    tn_release(source);
    return copy;
}

/* Whether the bias lies along one axis of the output, counted from the end, and nowhere else. */
static bool is_vector_along(const tn_tensor *bias, const tn_tensor *output, int along) {
    for (int axis = 1; axis <= output->rank; axis++)
        if (output->shape[output->rank - axis] > 1 && step_from_end(bias, axis) != (axis == along))
            return false;
    return !tn_isdtype(bias->dtype, TN_KIND_COMPLEX);
}

static bool lies_alike(const tn_tensor *bias, const tn_tensor *output) {
    for (int axis = 1; axis <= output->rank; axis++)
        if (step_from_end(bias, axis) != step_from_end(output, axis))
            return false;
    return !bias->conj;
}

static bool has_whole_packs(const tn_blas_matrix *matrix, int64_t rows, int64_t columns) {
    return ((matrix->transposed ? rows : columns) | matrix->row_step) % 8 == 0;
}

/* cuBLASLt's kernels for unaligned 16-bit matrices round the product before they add a row. */
static bool rounds_once(const tn_blas_product *p) {
    return tn_itemsize(p->dtype) != 2 ||
           (has_whole_packs(&p->a, p->m, p->k) && has_whole_packs(&p->b, p->k, p->n) &&
            has_whole_packs(&p->c, p->m, p->n));
}

static tn_status place_bias(tn_gpu *gpu, const tn_blas *blas, tn_tensor *bias, tn_tensor *output,
                            tn_blas_product *p) {
    bool takes_bias = blas->has_epilogue && bias->dtype == output->dtype;
    if (takes_bias && rounds_once(p) && is_vector_along(bias, output, p->c.transposed ? 2 : 1)) {
        p->row = tn_address(bias);
        return TN_OK;
    }
    bool in_place = !takes_bias || !lies_alike(bias, output);
    p->addend = tn_address(in_place ? output : bias);
    return in_place ? tn_gpu_copy(gpu, output, bias) : TN_OK;
}

/* Makes c row-major, by (a b)' = b' a', and a batch that shares b into one tall product. */
static void simplify(tn_blas_product *p) {
    if (p->c.transposed) {
        tn_blas_product old = *p;
        p->a = old.b, p->b = old.a, p->m = old.n, p->n = old.m;
        p->a.transposed ^= true, p->b.transposed ^= true, p->c.transposed = false;
    }
    if (p->b.batch_step == 0 && !p->a.transposed && p->a.batch_step == p->m * p->a.row_step &&
        p->c.batch_step == p->m * p->c.row_step && p->m * p->batch <= INT_MAX) {
        p->m *= p->batch;
        p->batch = 1;
        p->a.batch_step = p->c.batch_step = 0;
    }
}

static tn_status multiply(tn_gpu *gpu, const tn_blas *blas, const tn_launch *launch,
                          tn_blas_product *p, tn_tensor **held, bool *done) {
    const tn_matmul_params *params = launch->params;
    tn_tensor *output = launch->outputs.values[0];
    if (!(held[A] = usable_input(gpu, launch->inputs.values[A], output, &p->a)) ||
        !(held[B] = usable_input(gpu, launch->inputs.values[B], output, &p->b)))
        return tn_raised();
    p->a.transposed ^= params->transposed[A];
    p->b.transposed ^= params->transposed[B];
    held[C] = describe(output, output, &p->c)
                  ? tn_retain(output)
                  : tn_gpu_tensor(gpu, tn_shape_of(output), output->dtype, NULL);
    if (!held[C])
        return tn_raised();
    describe(held[C], output, &p->c);
    if (launch->inputs.count > 2)
        TN_TRY(place_bias(gpu, blas, launch->inputs.values[2], held[C], p));
    simplify(p);
    if (tn_gpu_is_rehearsing(gpu))
        *done = true;
    else
        TN_TRY(blas->multiply(gpu, p, done));
    if (gpu->is_cpu) /* the library too has kernels that may be new: see launch.c */
        gpu->state->driver->finish(gpu);
    return *done && held[C] != output ? tn_gpu_copy(gpu, output, held[C]) : TN_OK;
}

tn_status tn_blas_matmul(tn_gpu *gpu, const tn_blas *blas, const tn_launch *launch, bool *done) {
    const tn_tensor *output = launch->outputs.values[0];
    tn_blas_product p = {.op = launch->op,
                         .dtype = launch->inputs.values[A]->dtype,
                         .result_dtype = output->dtype,
                         .m = output->shape[output->rank - 2],
                         .n = output->shape[output->rank - 1],
                         .k = depth_of(launch)};
    p.batch = output->count / (p.m * p.n);
    if (!tn_isdtype(p.dtype, TN_KIND_INEXACT) || p.k == 0 || (p.batch | p.m | p.n | p.k) > INT_MAX)
        return TN_OK;
    tn_tensor *held[OPERANDS] = {0};
    tn_status status = multiply(gpu, blas, launch, &p, held, done);
    for (int i = 0; i < OPERANDS; i++)
        tn_release(held[i]);
    return status;
}
