/* Binary search. Several values descend together without branches, which hides the cache misses. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/lines.h"
#include "backend/cpu/threads.h"
#include "kernel/sort.h"

#include <math.h>

enum { TOGETHER = 8, BLOCK = 1024 };

typedef void searcher(int64_t *places, const void *values, int64_t count, const void *row,
                      int64_t length, bool right);

#define INLINED static inline __attribute__((always_inline))

/* An entry is passed if it is below the value, or on the right not above. No comparison with NaN
 * holds, so such entries are never passed, and such values are placed afterwards: on the left,
 * right of `HIGHEST`. */
#define SEARCHER(name, T, HIGHEST)                                                                 \
    INLINED void descend_##name(int64_t *places, const T *sought, int count, const T *entries,     \
                                int64_t length, bool right) {                                      \
        int64_t at[TOGETHER] = {0};                                                                \
        for (int64_t skip; length > 0; length -= skip) {                                           \
            skip = length == 1 ? 1 : length / 2;                                                   \
            const T *probes = entries + skip - 1;                                                  \
            _Pragma("GCC unroll 8") for (int i = 0; i < count; i++) at[i] +=                       \
                skip & -(int64_t)(right ? probes[at[i]] <= sought[i] : probes[at[i]] < sought[i]); \
        }                                                                                          \
        _Pragma("GCC unroll 8") for (int i = 0; i < count; i++) places[i] = at[i];                 \
    }                                                                                              \
    static void search_##name(int64_t *places, const void *values, int64_t count, const void *row, \
                              int64_t length, bool right) {                                        \
        const T *sought = values, highest = HIGHEST;                                               \
        int64_t i = 0;                                                                             \
        for (; right && i + TOGETHER <= count; i += TOGETHER)                                      \
            descend_##name(places + i, sought + i, TOGETHER, row, length, true);                   \
        for (; i + TOGETHER <= count; i += TOGETHER)                                               \
            descend_##name(places + i, sought + i, TOGETHER, row, length, false);                  \
        for (; i < count; i++)                                                                     \
            descend_##name(places + i, sought + i, 1, row, length, right);                         \
        for (i = 0; i < count; i++)                                                                \
            if (!(sought[i] <= highest)) {                                                         \
                descend_##name(places + i, &highest, 1, row, length, true);                        \
                places[i] = right ? length : places[i];                                            \
            }                                                                                      \
    }
SEARCHER(f32, float, INFINITY)
SEARCHER(f64, double, INFINITY)
SEARCHER(i32, int32_t, INT32_MAX)
SEARCHER(i64, int64_t, INT64_MAX)
SEARCHER(u64, uint64_t, UINT64_MAX)

static searcher *const searchers[TN_DTYPE_COUNT] = {
    [TN_F32] = search_f32, [TN_F64] = search_f64, [TN_I32] = search_i32,
    [TN_I64] = search_i64, [TN_U64] = search_u64,
};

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
        count = tn_smaller(tn_smaller(end, (row + 1) * job->values_per_row) - i, BLOCK);
        searchers[job->rows->dtype](job->places + i, tn_address(job->values) + i * size, count,
                                    tn_address(job->rows) + row * job->length * size, job->length,
                                    job->right);
    }
}

tn_status tn_cpu_search(const tn_launch *launch) {
    tn_tensor *rows = launch->inputs.values[0], *values = launch->inputs.values[1];
    tn_dtype dtype = tn_compute_dtype(rows->dtype);
    if (!searchers[dtype])
        dtype = dtype == TN_U32 ? TN_I64 : TN_I32;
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
