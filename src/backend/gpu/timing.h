/* Timing work by the GPU's own clock, for the profiler. */
#ifndef TN_BACKEND_GPU_TIMING_H
#define TN_BACKEND_GPU_TIMING_H

#include "backend/gpu/gpu.h"

#define TN_SPAN_RANK 5

/* A stretch of one device's work. */
typedef struct {
    const char *op;
    const char *kind; /* a primitive's name, "transfer", "host" or "graph" */
    tn_device device;
    int rank; /* of the first output, whose first sizes follow; a transfer gives its bytes */
    int64_t shape[TN_SPAN_RANK];
    int64_t start, time; /* nanoseconds, by tn_clock */
} tn_span;

static inline tn_span tn_span_of(const char *op, const char *kind, tn_device device,
                                 tn_ints shape) {
    tn_span span = {.op = op, .kind = kind, .device = device, .rank = shape.count};
    for (int i = 0; i < shape.count && i < TN_SPAN_RANK; i++)
        span.shape[i] = shape.values[i];
    return span;
}

typedef void tn_gpu_observer(const tn_span *span);

/* Hands every span so far to the last observer, waiting for them, and sets the next, or none. */
void tn_gpu_observe(tn_gpu_observer *observer);

/* Bracket work, with the GPU taken. A span inside another is not timed. Call the second only if
 * the first returned true. They never raise. */
bool tn_gpu_begin_span(tn_gpu *gpu, const char *op, const char *kind, tn_ints shape);
void tn_gpu_end_span(tn_gpu *gpu);

#endif
