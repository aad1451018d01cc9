#include "backend/gpu/timing.h"

#include "backend/gpu/state.h"
#include "core/clock.h"

#include <stdlib.h>

#define MOST_SPANS 4096

/* The spans that have not been read yet. `origin` is a mark that was reached at a known time. */
typedef struct tn_gpu_timeline {
    void *origin;
    int64_t origin_time;
    int count;
    struct {
        tn_span span;
        void *begin, *end;
    } entries[MOST_SPANS];
} timeline;

static _Atomic(tn_gpu_observer *) current_observer;

static void report(tn_gpu *gpu, tn_gpu_observer *observer) {
    const tn_gpu_driver *driver = gpu->state->driver;
    timeline *line = gpu->state->timeline;
    if (!line)
        return;
    bool finished = driver->finish(gpu) == 0;
    for (int i = 0; i < line->count; i++) {
        tn_span *span = &line->entries[i].span;
        void *begin = line->entries[i].begin, *end = line->entries[i].end;
        if (observer && finished && line->origin && begin && end) {
            span->start = line->origin_time + driver->nanoseconds_between(line->origin, begin);
            span->time = driver->nanoseconds_between(begin, end);
            observer(span);
        }
        driver->drop_mark(begin);
        driver->drop_mark(end);
    }
    driver->drop_mark(line->origin);
    free(line);
    gpu->state->timeline = NULL;
}

void tn_gpu_observe(tn_gpu_observer *observer) {
    tn_gpu_observer *last = atomic_exchange(&current_observer, observer);
    for (tn_device device = TN_CUDA; last && device < TN_DEVICE_LIMIT; device++) {
        tn_gpu *gpu = tn_gpu_if_open(device);
        if (gpu && tn_gpu_try_enter(gpu)) {
            report(gpu, last);
            tn_gpu_leave(gpu, TN_OK);
        }
    }
}

static timeline *new_timeline(tn_gpu *gpu) {
    timeline *line = malloc(sizeof *line);
    if (line) {
        line->count = 0;
        line->origin = gpu->state->driver->mark(gpu);
        gpu->state->driver->finish(gpu);
        line->origin_time = tn_clock();
    }
    return line;
}

bool tn_gpu_begin_span(tn_gpu *gpu, const char *op, const char *kind, tn_ints shape) {
    tn_gpu_state *state = gpu->state;
    tn_gpu_observer *observer = atomic_load_explicit(&current_observer, memory_order_relaxed);
    if (!observer || state->in_span || state->capture)
        return false;
    if (state->timeline && state->timeline->count == MOST_SPANS)
        report(gpu, observer);
    if (!state->timeline && !(state->timeline = new_timeline(gpu)))
        return false;
    timeline *line = state->timeline;
    line->entries[line->count].span = tn_span_of(op, kind, gpu->device, shape);
    line->entries[line->count].begin = state->driver->mark(gpu);
    return state->in_span = true;
}

void tn_gpu_end_span(tn_gpu *gpu) {
    timeline *line = gpu->state->timeline;
    line->entries[line->count++].end = gpu->state->driver->mark(gpu);
    gpu->state->in_span = false;
}
