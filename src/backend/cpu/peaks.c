/* Chooses what the kernel sees as an image's channels, and shares the rows of windows between the
 * threads. */
#include "backend/cpu/peaks.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/threads.h"
#include "core/memory.h"
#include "kernel/conv.h"

enum { BATCH, CHANNELS, DEPTH, HEIGHT, WIDTH, RANK };
enum { GROUP = 256, FEW_LANES = 6, SMALL_WINDOW = 100 };

typedef struct {
    tn_tensor *x, *places;
    int64_t channels, groups;
    const tn_bounds *windows[RANK];
} search;

static void search_part(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    const search *s = context;
    const int64_t *sizes = s->x->shape, *counts = s->places->shape;
    const tn_peak_kernels *kernels =
        s->x->dtype == TN_F32 ? TN_SIMD_PICK(tn_peaks_f32) : TN_SIMD_PICK(tn_peaks_f64);
    int64_t image_size = sizes[DEPTH] * sizes[HEIGHT] * sizes[WIDTH] * s->channels;
    tn_peak_row row = {.height = sizes[HEIGHT],
                       .width = sizes[WIDTH],
                       .channels = s->channels,
                       .columns = s->windows[WIDTH],
                       .count = counts[WIDTH]};
    for (int64_t item = begin; item < end; item++) {
        int64_t i = item / s->groups, channel = item % s->groups * GROUP,
                plane = i / counts[HEIGHT];
        row.image = tn_address(s->x) +
                    (plane / counts[DEPTH] * image_size + channel) * tn_itemsize(s->x->dtype);
        row.wanted = tn_least(s->channels - channel, GROUP);
        row.planes = s->windows[DEPTH][plane % counts[DEPTH]];
        row.rows = s->windows[HEIGHT][i % counts[HEIGHT]];
        row.places = (int64_t *)tn_address(s->places) + i * row.count * s->channels + channel;
        kernels->find(&row);
    }
}

static tn_status run(search *s) {
    const int64_t *sizes = s->x->shape, *counts = s->places->shape;
    size_t total = (size_t)(counts[DEPTH] + counts[HEIGHT] + counts[WIDTH]);
    tn_bounds *bounds = tn_block_alloc(total * sizeof *bounds), *next = bounds;
    if (!bounds)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int axis = DEPTH; axis < RANK; axis++) {
        s->windows[axis] = next;
        for (int64_t i = 0; i < counts[axis]; i++)
            *next++ = (tn_bounds){tn_adaptive_start(i, sizes[axis], counts[axis]),
                                  tn_adaptive_end(i, sizes[axis], counts[axis])};
    }
    int64_t rows = s->places->count / s->channels / counts[WIDTH] * s->groups;
    double nanoseconds =
        (double)s->x->count / 8 + (double)s->places->count * (s->channels > 1 ? 0.5 : 15);
    tn_parallel(tn_parts(rows, nanoseconds), rows, search_part, s);
    tn_block_free(bounds);
    return TN_OK;
}

/* How many axes go last, to be the channels: none, the channels, or the batch as well. A copy is
 * worth it if windows are too small or too narrow to fill vectors by themselves. */
static int axes_to_move(const tn_tensor *x, const tn_tensor *places) {
    if (x->strides[CHANNELS] == 1 && x->shape[CHANNELS] >= FEW_LANES)
        return 1;
    int64_t run = places->shape[WIDTH] > 1
                      ? x->shape[WIDTH] / places->shape[WIDTH]
                      : x->shape[WIDTH] * x->shape[HEIGHT] / places->shape[HEIGHT];
    bool pays = run < FEW_LANES || x->count / places->count < SMALL_WINDOW ||
                (x->strides[BATCH] == x->shape[CHANNELS] && x->shape[BATCH] > 1);
    return pays && x->shape[BATCH] * x->shape[CHANNELS] >= FEW_LANES ? 2 : 0;
}

tn_status tn_cpu_peaks(const tn_launch *launch) {
    tn_tensor *x = launch->inputs.values[0], *places = launch->outputs.values[0];
    int64_t order[RANK], moved = axes_to_move(x, places);
    search s = {.channels = moved == 0   ? 1
                            : moved == 1 ? x->shape[CHANNELS]
                                         : x->shape[BATCH] * x->shape[CHANNELS]};
    s.groups = (s.channels + GROUP - 1) / GROUP;
    for (int64_t i = 0, kept = DEPTH - moved; i < RANK; i++)
        order[i] = i < kept ? i : i < RANK - moved ? i + moved : i - (RANK - DEPTH);
    bool ready = (s.x = tn_cpu_dense(x, tn_compute_dtype(x->dtype), order)) &&
                 (s.places = tn_cpu_dense_target(places, TN_I64, order));
    tn_status status = ready ? run(&s) : tn_raised();
    if (!status && s.places != places)
        status = tn_cpu_copy(places, s.places);
    tn_release(s.x);
    tn_release(s.places);
    return status;
}
