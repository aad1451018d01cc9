/* SEARCH: makes the operands dense in a dtype that has a kernel, and shares out the values. */
#include "backend/cpu/search.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/sorting.h"
#include "backend/cpu/threads.h"
#include "kernel/sort.h"

typedef struct {
    tn_tensor *rows, *values; /* dense */
    int64_t *places;
    int64_t length, values_per_row;
    bool right;
} search;

static void search_values(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    const search *job = context;
    int64_t size = tn_itemsize(job->rows->dtype);
    for (int64_t i = begin, count; i < end; i += count) {
        int64_t row = i / job->values_per_row;
        count = tn_least(end, (row + 1) * job->values_per_row) - i;
        TN_SIMD_PICK(tn_search_kernels)
            ->by_dtype[job->rows->dtype](job->places + i, tn_address(job->values) + i * size, count,
                                         tn_address(job->rows) + row * job->length * size,
                                         job->length, job->right);
    }
}

tn_status tn_cpu_search(const tn_launch *launch) {
    tn_tensor *rows = launch->inputs.values[0], *values = launch->inputs.values[1];
    tn_dtype dtype = tn_key_source(rows->dtype, rows->dtype == TN_U32 ||
                                                    rows->shape[rows->rank - 1] > INT32_MAX);
    search job = {.rows = tn_cpu_dense(rows, dtype, NULL),
                  .places = (int64_t *)tn_address(launch->outputs.values[0]),
                  .length = rows->shape[rows->rank - 1],
                  .values_per_row = values->count,
                  .right = ((const tn_search_params *)launch->params)->right};
    for (int i = 0; i < rows->rank - 1; i++)
        job.values_per_row /= rows->shape[i];
    job.values = job.rows ? tn_cpu_dense(values, dtype, NULL) : NULL;
    double time = (double)values->count * 0.3 * (65 - __builtin_clzll((uint64_t)job.length | 1));
    if (job.values)
        tn_parallel(tn_parts(values->count, time), values->count, search_values, &job);
    tn_release(job.rows);
    tn_release(job.values);
    return job.values ? TN_OK : TN_ERROR_OUT_OF_MEMORY;
}
