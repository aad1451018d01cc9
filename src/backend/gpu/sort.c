/* SORT, as a merge sort whose runs keep only the entries that may be wanted, and SEARCH. */
#include "kernel/sort.h"

#include "backend/gpu/generic.h"

/* A thread's entries fill this many bytes. */
enum { ITEM_BYTES = 64 };

typedef struct {
    tn_gpu *gpu;
    const tn_launch *launch;
    tn_tensor *x, *values, *indices;
    tn_gpu_nest lines;
    int64_t entry_size, items;
    sort_job job;
    char *from; /* the entries that the last pass left */
} sorting;

/* Plans the pass after that in `s->job`, and returns whether it merges. While runs are short, a
 * tile sorts many of them again in place of merging two. */
static bool plan_pass(sorting *s, int64_t wanted) {
    sort_job *job = &s->job;
    int64_t tile = GROUP_SIZE * s->items;
    job->length = job->new_length;
    bool merges = job->kept > tile / 4;
    job->span =
        merges ? 2 * job->kept
               : s->items * tn_gpu_power_for(tn_gpu_groups_for(job->length, s->items), GROUP_SIZE);
    job->kept = tn_least(job->span, wanted);
    job->runs = tn_gpu_groups_for(job->length, job->span);
    job->new_length = (job->runs - 1) * job->kept +
                      tn_least(job->kept, job->length - (job->runs - 1) * job->span);
    return merges;
}

static tn_status run_pass(const sorting *s, bool merges, char *to) {
    const sort_job *job = &s->job;
    int64_t tile = GROUP_SIZE * s->items;
    int64_t groups = merges ? job->lines * tn_gpu_groups_for(job->kept, tile)
                            : tn_gpu_groups_for(job->lines, tile / job->span);
    bool last = job->runs == 1;
    return tn_gpu_run_generic(
        s->gpu,
        &(tn_gpu_generic){
            .name = merges ? "sort_merge" : "sort_tiles",
            .op = s->launch->op,
            .constants = {{"LONG_ENTRIES", s->entry_size > 8}, {"ITEMS", s->items}},
            .settings = {{"DTYPE", s->x->dtype},
                         {"DESCENDING", ((const tn_sort_params *)s->launch->params)->descending},
                         {"FROM_ENTRIES", s->from != NULL},
                         {"GIVES_VALUES", last && s->values},
                         {"GIVES_INDICES", last && s->indices}},
            .nests = {&s->lines},
            .operands = SORT_OPERANDS,
            .groups = {groups * job->runs},
            TN_GPU_BUFFERS(tn_address(s->x), s->from, last ? tn_gpu_address(s->values) : to,
                           tn_gpu_address(s->indices)),
            TN_GPU_JOB(*job)});
}

tn_status tn_gpu_sort_both(tn_gpu *gpu, const tn_launch *launch, tn_tensor *values,
                           tn_tensor *indices) {
    const tn_sort_params *params = launch->params;
    tn_tensor *x = launch->inputs.values[0];
    int axis = params->axis;
    sorting s = {gpu, launch, x, values, indices, .from = NULL};
    tn_gpu_nest_of(&s.lines, TN_TENSORS(x, values, indices), (uint64_t)1 << axis);
    s.entry_size = tn_itemsize(x->dtype) > 4 || x->shape[axis] >= UINT32_MAX ? 16 : 8;
    s.items = ITEM_BYTES / s.entry_size;
    s.job = (sort_job){
        .lines = s.lines.count,
        .new_length = x->shape[axis],
        .first = params->first,
        .steps = {tn_gpu_step(x, axis), tn_gpu_step(values, axis), tn_gpu_step(indices, axis)}};
    tn_status status;
    do {
        bool merges = plan_pass(&s, params->first + params->count), last = s.job.runs == 1;
        size_t bytes = (size_t)(s.job.lines * s.job.new_length * s.entry_size);
        char *to = last ? NULL : tn_gpu_alloc(gpu, bytes);
        status = last || to ? run_pass(&s, merges, to) : tn_raised();
        tn_gpu_free(gpu, s.from);
        s.from = to;
    } while (!status && s.from);
    tn_gpu_free(gpu, s.from);
    return status;
}

tn_status tn_gpu_sort(tn_gpu *gpu, const tn_launch *launch) {
    tn_tensor *output = launch->outputs.values[0];
    bool indices = ((const tn_sort_params *)launch->params)->indices;
    return tn_gpu_sort_both(gpu, launch, indices ? NULL : output, indices ? output : NULL);
}

static tn_status search_dense(tn_gpu *gpu, const tn_launch *launch, const tn_tensor *rows,
                              const tn_tensor *values) {
    search_job job = {values->count, rows->shape[rows->rank - 1], values->count};
    for (int i = 0; i < rows->rank - 1; i++)
        job.values_per_row /= rows->shape[i];
    return tn_gpu_run_generic(
        gpu, &(tn_gpu_generic){
                 .name = "search",
                 .op = launch->op,
                 .settings = {{"DTYPE", rows->dtype},
                              {"RIGHT", ((const tn_search_params *)launch->params)->right}},
                 .operands = 1,
                 .wide = job.length > INT32_MAX,
                 .groups = {tn_gpu_groups_for(job.count, GROUP_SIZE)},
                 TN_GPU_BUFFERS(tn_address(rows), tn_address(values),
                                tn_address(launch->outputs.values[0])),
                 TN_GPU_JOB(job)});
}

tn_status tn_gpu_search(tn_gpu *gpu, const tn_launch *launch) {
    tn_tensor *const *inputs = launch->inputs.values;
    tn_tensor *rows = tn_gpu_dense(gpu, inputs[0], inputs[0]->dtype, NULL);
    tn_tensor *values = rows ? tn_gpu_dense(gpu, inputs[1], inputs[1]->dtype, NULL) : NULL;
    tn_status status = values ? search_dense(gpu, launch, rows, values) : tn_raised();
    tn_release(rows);
    tn_release(values);
    return status;
}
