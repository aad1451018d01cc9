/* Makes the operands of a layer normalization dense, and shares its rows between the threads. */
#include "backend/cpu/norm.h"

#include "backend/cpu/cast.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/softmax.h"
#include "backend/cpu/threads.h"
#include "core/memory.h"

#include <string.h>

enum { MOST_OPERANDS = 5 };
static const double element_nanoseconds = 0.1, row_nanoseconds = 5;

typedef struct {
    const tn_norm_kernels *kernels;
    tn_norm_mode mode;
    tn_norm_arrays arrays;
    double *sums; /* for each part */
    int64_t sums_length;
} job;

static void run_part(void *context, int64_t begin, int64_t end, int part) {
    const job *j = context;
    if (j->mode == TN_NORMALIZE) {
        j->kernels->normalize(&j->arrays, begin, end);
    } else if (j->mode == TN_NORM_INPUT_GRADIENT) {
        j->kernels->input_gradient(&j->arrays, begin, end);
    } else {
        double *sums = j->sums + 2 * j->sums_length * part;
        memset(sums, 0, 2 * (size_t)j->sums_length * sizeof *sums);
        j->kernels->add_affine_gradient(&j->arrays, begin, end, sums);
    }
}

static tn_status sum_over_rows(job *j, int parts, int64_t rows, tn_dtype dtype) {
    int64_t half = j->sums_length = tn_norm_sums_length(j->arrays.length);
    if (!(j->sums = tn_block_alloc(2 * (size_t)half * (size_t)parts * sizeof *j->sums)))
        return TN_ERROR_OUT_OF_MEMORY;
    tn_parallel(parts, rows, run_part, j);
    for (int part = 1; part < parts; part++)
        for (int64_t i = 0; i < 2 * half; i++)
            j->sums[i] += j->sums[2 * half * part + i];
    for (int i = 0; i < 2; i++)
        tn_convert((char *)j->arrays.result + i * j->arrays.length * tn_itemsize(dtype), dtype,
                   j->sums + i * half, TN_F64, j->arrays.length);
    tn_block_free(j->sums);
    return TN_OK;
}

static tn_status run_dense(const tn_norm_params *params, tn_tensor *const *in,
                           tn_tensor *const *out) {
    int64_t length = in[0]->shape[in[0]->rank - 1], rows = in[0]->count / length;
    job j = {.kernels =
                 in[0]->dtype == TN_F32 ? TN_SIMD_PICK(tn_norm_f32) : TN_SIMD_PICK(tn_norm_f64),
             .mode = params->mode,
             .arrays = {.length = length,
                        .eps = params->eps,
                        .rms = params->rms,
                        .x = tn_address(in[0]),
                        .weight = params->weight ? tn_address(in[params->weight]) : NULL,
                        .bias = params->bias ? tn_address(in[params->bias]) : NULL,
                        .result = tn_address(out[0])}};
    if (j.mode != TN_NORMALIZE) {
        j.arrays.seed = tn_address(in[1]);
        j.arrays.moments = tn_address(j.mode == TN_NORM_INPUT_GRADIENT ? out[1] : in[2]);
    }
    int parts =
        tn_parts(rows, (double)rows * (row_nanoseconds + element_nanoseconds * (double)length));
    if (j.mode == TN_NORM_AFFINE_GRADIENT)
        return sum_over_rows(&j, parts, rows, in[0]->dtype);
    tn_parallel(parts, rows, run_part, &j);
    return TN_OK;
}

tn_status tn_cpu_norm(const tn_launch *launch) {
    if (((const tn_norm_params *)launch->params)->mode >= TN_SOFTMAX)
        return tn_cpu_softmax(launch);
    tn_dtype dtype = tn_compute_dtype(launch->inputs.values[0]->dtype);
    tn_tensor *dense[MOST_OPERANDS] = {NULL};
    int inputs = launch->inputs.count, count = inputs + launch->outputs.count;
    tn_status status = TN_OK;
    for (int i = 0; !status && i < count; i++) {
        dense[i] = i < inputs
                       ? tn_cpu_dense(launch->inputs.values[i], dtype, NULL)
                       : tn_cpu_dense_target(launch->outputs.values[i - inputs], dtype, NULL);
        status = dense[i] ? TN_OK : tn_last_error()->code;
    }
    if (!status)
        status = run_dense(launch->params, dense, dense + inputs);
    for (int i = inputs; !status && i < count; i++)
        if (dense[i] != launch->outputs.values[i - inputs])
            status = tn_cpu_copy(launch->outputs.values[i - inputs], dense[i]);
    for (int i = 0; i < count; i++)
        tn_release(dense[i]);
    return status;
}
