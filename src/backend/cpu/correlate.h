/* The one problem that every direction of a convolution comes down to. */
#ifndef TN_BACKEND_CPU_CORRELATE_H
#define TN_BACKEND_CPU_CORRELATE_H

#include "backend/cpu/windows.h"

/* For each group, target [window, out] = windows [window, (tap, in)] weights [(tap, in), out] plus
 * the bias; or, with `to_weights`, weights = the transpose of the windows times the target. */
typedef struct {
    tn_windows windows;
    tn_image target; /* channels last; for `to_weights`, dense as well */
    int64_t groups, in, out;
    char *weights;    /* dense [taps, in, groups * out] */
    const char *bias; /* NULL, or [groups * out] */
    bool to_weights;
    /* These are for the direct method towards the target. */
    int64_t weight_strides[2]; /* unless both are 0, of the weights' rows and of their columns */
    bool taps_last;            /* their rows run over (in, tap) */
    bool pairs;                /* each f32 of the windows and the weights is two channels of bf16 */
} tn_correlation;

/* A thread's share of the columns starts at a multiple of this. */
enum { TN_COLUMN_UNIT = 64 };

/* One thread's next step: a box of windows, some groups, and some of each one's `out` channels. */
typedef struct {
    tn_box box;
    int64_t groups, columns;
    int64_t column;        /* the first, among those of all groups */
    char *source, *target; /* at the first group and column, like the bias */
    const char *bias;
    char *weights; /* the job's, or this thread's own sum of them */
    const int64_t *source_strides;
    const int64_t *window_offsets, *tap_offsets; /* into `source`, for gemm.h */
    const int64_t *target_offsets;
    bool accumulate;     /* the weights hold the sum over earlier boxes */
    char *space, *spare; /* for gemm.h, and the method's own */
} tn_box_task;

/* A way to do each box. */
typedef struct {
    void (*run)(void *context, const tn_box_task *task);
    void *context;
    int64_t box_limit;   /* the most windows in a box */
    int64_t spare_bytes; /* for each window of a box */
    int64_t weight_count;
} tn_box_method;

/* Shares the boxes between the threads, and sums what they make of the weights. */
tn_status tn_run_boxes(const tn_correlation *job, const tn_box_method *method);

/* As matrix products that read the windows where they lie. */
tn_status tn_correlate_directly(const tn_correlation *job);

enum { TN_BOX_WINDOWS = 1024 }; /* the most in one of its boxes */

/* Its product for a task's first group. */
tn_gemm tn_box_product(const tn_correlation *job, const tn_box_task *task);

/* The taps times the channels of a group. */
int64_t tn_depth_of(const tn_correlation *job);

/* In multiply-adds for each pair of channels, leaving out work on the weights alone. Winograd's
 * tiles have a side of 2 or 4, and its cost is infinite for a job that it cannot do. */
double tn_direct_cost(const tn_correlation *job);
double tn_winograd_cost(const tn_correlation *job, int tile);

/* Whether the next function takes the job and is faster, even if it alone `copies` the weights. */
bool tn_suits_winograd(const tn_correlation *job, bool copies);

/* With a quarter of the multiplications. It mixes neighbouring pixels, and so gives way to the
 * direct method if it meets an infinity or a NaN. */
tn_status tn_correlate_by_winograd(const tn_correlation *job);

/* The same in two steps, for weights that serve many times. If the target is not `finite`, it must
 * be made again by the direct method. */
size_t tn_winograd_bytes(const tn_correlation *job, int tile);
void tn_pack_for_winograd(const tn_correlation *job, int tile, void *packed);
tn_status tn_correlate_tiles(const tn_correlation *job, int tile, void *packed, bool *finite);

#endif
