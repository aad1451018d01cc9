/* Walking the windows of an image a box at a time, each box as a matrix that gemm.h can read. */
#ifndef TN_BACKEND_CPU_WINDOWS_H
#define TN_BACKEND_CPU_WINDOWS_H

#include "backend/cpu/gemm.h"

/* The batch, depth, height and width. The batch is like the others, with windows of one tap. */
enum { TN_IMAGE_AXES = 4, TN_HEIGHT = 2, TN_WIDTH = 3 };

typedef struct {
    char *data;
    int64_t sizes[TN_IMAGE_AXES], strides[TN_IMAGE_AXES];
    int64_t channel_stride;
} tn_image;

/* Tap t of window i is at origin + i * stride + t * dilation. Outside the image are zeros. */
typedef struct {
    int64_t count, taps, stride, dilation, origin;
} tn_window_axis;

typedef struct {
    tn_dtype dtype;
    tn_image image;
    tn_window_axis axes[TN_IMAGE_AXES];
} tn_windows;

/* Windows that are consecutive in row-major order. */
typedef struct {
    int64_t start[TN_IMAGE_AXES], sizes[TN_IMAGE_AXES];
    int64_t count;
} tn_box;

typedef struct {
    tn_box largest;
    /* For a padded copy, channels last, of what a box covers; 0 if the image is read in place. */
    int64_t bytes;
    int64_t strides[TN_IMAGE_AXES]; /* of that copy, or else of the image */
} tn_box_plan;

/* Plans boxes of up to `limit` windows that cover about `bytes` at most, in `channels` channels. */
tn_status tn_plan_boxes(tn_box_plan *plan, const tn_windows *windows, int64_t channels,
                        int64_t limit, int64_t bytes);

/* The largest box that starts at window number `begin` and ends by `end`. */
tn_box tn_box_at(const tn_box_plan *plan, const tn_windows *windows, int64_t begin, int64_t end);

/* The first tap of a box's first window, with `channels` adjacent channels from `channel`. */
char *tn_load_box(const tn_box_plan *plan, const tn_windows *windows, const tn_box *box,
                  int64_t channel, int64_t channels, char *buffer);

/* The offset of each place of a grid in row-major order, each followed by `run` - 1 adjacent ones.
 */
void tn_grid_offsets(int64_t *offsets, const int64_t *sizes, const int64_t *steps, int64_t run);

static inline int64_t tn_image_offset(const int64_t *index, const int64_t *strides) {
    return index[0] * strides[0] + index[1] * strides[1] + index[2] * strides[2] +
           index[3] * strides[3];
}

#endif
