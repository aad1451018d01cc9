#include "ops/bands.h"

#include "backend/cpu/threads.h"
#include "core/blocks.h"

tn_tensor *tn_view_band(tn_band_view *view, const tn_tensor *t, tn_band band, int64_t offset,
                        int64_t columns) {
    const int64_t *strides = t->strides + t->rank - 2;
    *view = (tn_band_view){{.object.references = 1,
                            .storage = t->storage,
                            .shape = view->shape + 1,
                            .strides = view->strides + 1,
                            .offset = t->offset + offset + band.first * strides[0],
                            .count = band.count * columns,
                            .dtype = t->dtype,
                            .rank = 2},
                           {1, band.count, columns},
                           {0, strides[0], strides[1]}};
    return &view->tensor;
}

tn_tensor *tn_cut_into_panels(tn_band_view *view, int64_t count) {
    view->shape[0] = count;
    view->shape[2] /= count;
    view->strides[0] = view->shape[2] * view->strides[2];
    view->tensor.shape = view->shape;
    view->tensor.strides = view->strides;
    view->tensor.rank = 3;
    return &view->tensor;
}

typedef struct {
    tn_band_fn *run;
    const void *context;
    atomic_bool failed;
} job;

static void run_band(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    job *j = context;
    tn_keep_to_one_thread(true);
    tn_hold_blocks(true);
    if (j->run(j->context, (tn_band){begin, end - begin}))
        j->failed = true;
    tn_hold_blocks(false);
    tn_keep_to_one_thread(false);
}

tn_status tn_run_bands(int parts, int64_t rows, tn_band_fn *run, const void *context) {
    if (parts == 1)
        return run(context, (tn_band){0, rows});
    job j = {run, context, false};
    tn_parallel(parts, rows, run_band, &j);
    return j.failed ? tn_fail_no_memory() : TN_OK;
}
