/* TN_PRIMITIVE_LINALG: chooses a kind of kernel, lays the operands out for it, shares the batch
 * between threads, and names the matrix that failed. */
#include "backend/cpu/linalg.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/lapack.h"
#include "backend/cpu/threads.h"
#include "core/memory.h"
#include "kernel/matmul.h"

#include <string.h>

/* Parts get whole groups of this many small matrices, which fill any vector. */
enum { GROUP = 16 };

static tn_status fail_at(const char *op, tn_linalg_outcome outcome, tn_ints batch) {
    static const char *const reasons[] = {
        [TN_MATRIX_SINGULAR] = "is singular",
        [TN_MATRIX_INDEFINITE] = "is not positive definite",
        [TN_MATRIX_UNCONVERGED] = "did not converge",
        [TN_MATRIX_NO_ROOT] = "has no square root",
        [TN_MATRIX_NO_REAL_ROOT] = "has a negative eigenvalue, so its root is not real; make it "
                                   "complex with tn_astype",
        [TN_MATRIX_MIXED_VECTORS] =
            "has repeated or zero values, and the gradient depends on the choice among their "
            "vectors; use whole subspaces or a matrix function, or ask for broadening",
        [TN_MATRIX_FREE_COLUMNS] = "leaves the extra columns of its square factor open, and the "
                                   "gradient depends on their choice; use the reduced form",
        [TN_MATRIX_LOW_RANK] = "lacks full rank, so its unitary factor has no derivative",
        [TN_MATRIX_DEPENDENT] = "has dependent leading columns, so its factors have no derivative",
        [TN_MATRIX_DEFECTIVE] = "has a repeated eigenvalue with too few vectors, where the "
                                "eigenvalues have no derivative",
        [TN_MATRIX_SINGULAR_ROOT] =
            "is singular, and its root has no derivative along a tangent that raises its rank",
        [TN_MATRIX_FIRST_ORDER_ONLY] =
            "has repeated or zero values, where only the first derivative is "
            "available"};
    tn_status code =
        outcome.fault >= TN_MATRIX_MIXED_VECTORS ? TN_ERROR_NO_DERIVATIVE : TN_ERROR_BAD_MATRIX;
    if (batch.count == 0)
        return tn_fail(code, op, "the matrix %s", reasons[outcome.fault]);
    int64_t index[TN_MAX_RANK];
    for (int i = batch.count - 1; i >= 0; outcome.place /= batch.values[i--])
        index[i] = outcome.place % batch.values[i];
    return tn_fail(code, op, "the matrix at %s of a batch of shape %s %s",
                   tn_ints_text((tn_ints){index, batch.count}).text, tn_ints_text(batch).text,
                   reasons[outcome.fault]);
}

static tn_status check(const tn_launch *launch, const tn_linalg_params *params) {
    tn_tensor *flags = tn_cpu_dense(launch->inputs.values[0], TN_BOOL, NULL);
    if (!flags)
        return tn_raised();
    const char *first = tn_address(flags);
    const char *found = params->deferred ? NULL : memchr(first, 1, (size_t)flags->count);
    tn_status status = found
                           ? fail_at(launch->op, (tn_linalg_outcome){params->fault, found - first},
                                     tn_shape_of(flags))
                           : tn_cpu_zero(launch->outputs.values[0]);
    tn_release(flags);
    return status;
}

/* Each round squares the whole batch, and keeps the results of those that are not yet done. */
static tn_status square_in_rounds(const char *op, tn_tensor *x, tn_tensor *square,
                                  const tn_tensor *counts) {
    const double *rounds = (const double *)tn_address(counts);
    int64_t bytes = x->count / counts->count * tn_itemsize(x->dtype);
    for (int round = 0;; round++) {
        int64_t first = 0;
        while (first < counts->count && !(rounds[first] > round))
            first++;
        if (first == counts->count)
            return TN_OK;
        tn_matmul_params plain = {0};
        TN_TRY(tn_cpu_matmul(&(tn_launch){
            TN_PRIMITIVE_MATMUL, op, &plain, sizeof plain, TN_TENSORS(x, x), {&square, 1}}));
        for (int64_t i = first; i < counts->count; i++)
            if (rounds[i] > round)
                memcpy(tn_address(x) + i * bytes, tn_address(square) + i * bytes, (size_t)bytes);
    }
}

static tn_status squarings(const tn_launch *launch) {
    tn_tensor *result = launch->outputs.values[0], *square = NULL, *counts = NULL;
    tn_tensor *x = tn_cpu_dense_target(result, result->dtype, NULL);
    bool ready = x && (square = tn_tensor_alloc(launch->op, tn_shape_of(x), x->dtype, NULL)) &&
                 (counts = tn_cpu_dense(launch->inputs.values[1], TN_F64, NULL)) &&
                 !tn_cpu_copy(x, launch->inputs.values[0]);
    tn_status status = ready ? square_in_rounds(launch->op, x, square, counts) : tn_raised();
    if (!status && x != result)
        status = tn_cpu_copy(result, x);
    tn_release(x);
    tn_release(square);
    tn_release(counts);
    return status;
}

typedef struct {
    const tn_launch *launch;
    tn_ints batch;
    int64_t count;
    bool small;
    const tn_linalg_kernels *kernels;
    tn_linalg_job job;
    tn_tensor *inputs[2], *outputs[3]; /* as the kernels take them; owned */
    char *space;                       /* for each part: its outcome, and then the kernel's */
    int64_t space_bytes;
} schedule;

/* Vectors across the batch win while a group stays in the cache, and Jacobi's rotations stop paying
 * sooner than elimination does. With few matrices most lanes are idle. */
static bool is_small(const schedule *s, int64_t m, int64_t n) {
    const tn_tensor *last = s->launch->inputs.values[s->launch->inputs.count - 1];
    int routine = s->job.params.routine;
    int64_t k = tn_least(m, n), limit = s->count < 8 ? 8 : 32;
    if (routine >= TN_LINALG_EIGH)
        limit = s->count < 8 ? 4 : 16;
    return routine <= TN_LINALG_SVD && k <= limit && m + n <= 4 * limit &&
           last->shape[last->rank - 1] <= 4 * limit;
}

static const tn_linalg_kernels *small_kernels(tn_dtype dtype) {
    return dtype == TN_F32   ? TN_SIMD_PICK(tn_small_linalg_f32)
           : dtype == TN_F64 ? TN_SIMD_PICK(tn_small_linalg_f64)
           : dtype == TN_C64 ? TN_SIMD_PICK(tn_small_linalg_c64)
                             : TN_SIMD_PICK(tn_small_linalg_c128);
}

static tn_matrices matrices_of(const tn_tensor *t, int own_axes, bool shared) {
    int64_t rows = t->shape[t->rank - own_axes];
    int64_t columns = own_axes == 2 ? t->shape[t->rank - 1] : 1;
    return (tn_matrices){t->count ? tn_address(t) : NULL,
                         rows,
                         columns,
                         shared ? 0 : rows * columns * tn_itemsize(t->dtype),
                         t->dtype,
                         false};
}

static tn_status prepare_input(schedule *s, int i) {
    tn_tensor *t = s->launch->inputs.values[i];
    int64_t rows = t->shape[t->rank - 2], columns = t->shape[t->rank - 1], order[TN_MAX_RANK];
    bool shared = t->count == rows * columns,
         in_place = shared || t->count == s->count * rows * columns;
    bool column_major = !s->small && i == 0 && in_place && t->strides[t->rank - 2] == 1;
    for (int axis = 0; axis < t->rank; axis++)
        order[axis] = column_major && axis >= t->rank - 2 ? 2 * t->rank - 3 - axis : axis;
    tn_dims shape;
    tn_dims_set(&shape, s->batch);
    shape.sizes[shape.rank++] = rows;
    shape.sizes[shape.rank++] = columns;
    s->inputs[i] = in_place ? tn_cpu_dense(t, t->dtype, order)
                            : tn_tensor_alloc(s->launch->op, tn_dims_ints(&shape), t->dtype, NULL);
    if (!s->inputs[i])
        return tn_raised();
    s->job.in[i] = matrices_of(s->inputs[i], 2, shared);
    s->job.in[i].column_major = column_major;
    return in_place ? TN_OK : tn_cpu_copy(s->inputs[i], t);
}

static tn_status prepare_output(schedule *s, int i) {
    tn_tensor *t = s->launch->outputs.values[i];
    if (!(s->outputs[i] = tn_cpu_dense_target(t, t->dtype, NULL)))
        return tn_raised();
    s->job.out[i] = matrices_of(s->outputs[i], t->rank - s->batch.count, false);
    return TN_OK;
}

/* What has elements among the factors of an empty matrix is an identity, or LU's order of rows. */
static tn_status factor_nothing(const schedule *s) {
    for (int i = 0; i < s->job.output_count; i++) {
        const tn_matrices *x = &s->job.out[i];
        TN_TRY(tn_cpu_zero(s->outputs[i]));
        bool order = x->dtype == TN_I64;
        for (int64_t j = 0; x->data && j < s->count * x->rows; j++) {
            int64_t row = j % x->rows, place = order ? j : j * x->columns + row;
            tn_store_number(s->launch->op, x->data + place * tn_itemsize(x->dtype), x->dtype,
                            tn_int(order ? row : 1));
        }
    }
    return TN_OK;
}

static tn_linalg_outcome *outcome_of(const schedule *s, int part) {
    return (tn_linalg_outcome *)(s->space + part * s->space_bytes);
}

static void run_part(void *context, int64_t begin, int64_t end, int part) {
    const schedule *s = context;
    int64_t unit = s->small ? GROUP : 1;
    tn_linalg_outcome *outcome = outcome_of(s, part);
    *outcome = s->kernels->run(&s->job, begin * unit, tn_least(end * unit, s->count),
                               (char *)outcome + TN_ALIGNMENT);
}

/* A rough time for one matrix on one core. */
static double nanoseconds(const schedule *s) {
    const tn_matrices *a = &s->job.in[0];
    double m = (double)a->rows, n = (double)a->columns, r = (double)s->job.in[1].columns;
    double work = m * n * ((m < n ? m : n) + r) * (double)tn_itemsize(a->dtype);
    work *= s->job.params.routine >= TN_LINALG_EIGH ? 16 : 1;
    return s->small ? 2 + work / 64 : 500 + work / 256;
}

/* Below this size OpenBLAS is slower on several threads than on one. Only Cholesky and the routines
 * from EIGH on give it large calls. */
static bool suits_lapack_threads(const tn_linalg_job *job) {
    return (job->params.routine == TN_LINALG_CHOLESKY || job->params.routine >= TN_LINALG_EIGH) &&
           tn_least(job->in[0].rows, job->in[0].columns) >= 640;
}

/* Threads share the batch if it can keep half of them busy, and else each matrix. */
static tn_status run_batch(schedule *s) {
    const char *op = s->launch->op;
    int64_t items = s->small ? (s->count + GROUP - 1) / GROUP : s->count;
    int parts = tn_parts(items, nanoseconds(s) * (double)s->count);
    int threads = s->small ? 1 : tn_parts(INT64_MAX, nanoseconds(s) / 20);
    if (threads > 2 * parts || parts == 1)
        parts = 1;
    else
        threads = 1;
    s->job.threads = threads;
    int64_t bytes = s->kernels->space(&s->job);
    if (bytes < 0)
        return tn_fail(TN_ERROR_OVERFLOW, op, "shape %s is too large for LAPACK's 32-bit sizes",
                       TN_SHAPE_TEXT(s->launch->inputs.values[0]));
    s->space_bytes = TN_ALIGNMENT + tn_whole_lines(bytes);
    if (!(s->space = tn_block_alloc((size_t)(parts * s->space_bytes))))
        return TN_ERROR_OUT_OF_MEMORY;
    if (!s->small)
        TN_TRY(tn_lapack_begin(op, suits_lapack_threads(&s->job) ? threads : 1));
    tn_parallel(parts, items, run_part, s);
    if (!s->small)
        tn_lapack_end();
    for (int part = 0; part < parts; part++)
        if (outcome_of(s, part)->fault)
            return fail_at(op, *outcome_of(s, part), s->batch);
    return TN_OK;
}

static tn_status factor(schedule *s) {
    const tn_launch *launch = s->launch;
    for (int i = 0; i < launch->inputs.count; i++)
        TN_TRY(prepare_input(s, i));
    for (int i = 0; i < launch->outputs.count; i++)
        TN_TRY(prepare_output(s, i));
    TN_TRY(s->inputs[0]->count ? run_batch(s) : factor_nothing(s));
    for (int i = 0; i < launch->outputs.count; i++)
        if (s->outputs[i] != launch->outputs.values[i])
            TN_TRY(tn_cpu_copy(launch->outputs.values[i], s->outputs[i]));
    return TN_OK;
}

tn_status tn_cpu_linalg(const tn_launch *launch) {
    const tn_linalg_params *params = launch->params;
    if (params->routine == TN_LINALG_CHECK)
        return check(launch, params);
    if (params->routine == TN_LINALG_SQUARINGS)
        return squarings(launch);
    const tn_tensor *a = launch->inputs.values[0], *first = launch->outputs.values[0];
    schedule s = {.launch = launch,
                  .batch = {first->shape, (launch->inputs.count > 1 ? first : a)->rank - 2},
                  .count = 1,
                  .job = {.params = *params, .output_count = launch->outputs.count}};
    for (int i = 0; i < s.batch.count; i++)
        s.count *= s.batch.values[i];
    s.small = is_small(&s, a->shape[a->rank - 2], a->shape[a->rank - 1]);
    s.kernels = s.small ? small_kernels(a->dtype) : &tn_large_linalg;
    tn_status status = factor(&s);
    tn_block_free(s.space);
    for (int i = 0; i < launch->inputs.count; i++)
        tn_release(s.inputs[i]);
    for (int i = 0; i < launch->outputs.count; i++)
        tn_release(s.outputs[i]);
    return status;
}
