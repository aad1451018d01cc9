/* Cutting the windows of an image into boxes, and padding the pixels that a box covers. */
#include "backend/cpu/windows.h"

#include "backend/cpu/move.h"
#include "core/error.h"

#include <string.h>

/* How many pixels `count` windows cover. */
static int64_t extent(const tn_window_axis *axis, int64_t count) {
    return (count - 1) * axis->stride + (axis->taps - 1) * axis->dilation + 1;
}

static double covered_pixels(const tn_windows *windows, const int64_t *counts) {
    double pixels = 1;
    for (int i = 0; i < TN_IMAGE_AXES; i++)
        pixels *= (double)extent(&windows->axes[i], counts[i]);
    return pixels;
}

static bool needs_copy(const tn_windows *windows, int64_t channels) {
    for (int i = 0; i < TN_IMAGE_AXES; i++) {
        const tn_window_axis *axis = &windows->axes[i];
        if (axis->origin < 0 || axis->origin + extent(axis, axis->count) > windows->image.sizes[i])
            return true;
    }
    return channels > 1 && windows->image.channel_stride != 1;
}

/* Takes whole axes from the last while they fit, and then even pieces of one more. */
static tn_box largest_box(const tn_windows *windows, int64_t limit, double pixel_limit) {
    tn_box box = {.sizes = {1, 1, 1, 1}, .count = 1};
    double least_pixels = 4 * covered_pixels(windows, box.sizes);
    pixel_limit = pixel_limit > least_pixels ? pixel_limit : least_pixels;
    for (int i = TN_IMAGE_AXES - 1; i >= 0; i--) {
        int64_t count = windows->axes[i].count, *size = &box.sizes[i];
        *size = limit / box.count < count ? limit / box.count : count;
        while (*size > 1 && covered_pixels(windows, box.sizes) > pixel_limit)
            *size = *size * 7 / 8;
        int64_t pieces = (count + *size - 1) / *size;
        *size = (count + pieces - 1) / pieces;
        box.count *= *size;
        if (pieces > 1)
            break;
    }
    return box;
}

tn_status tn_plan_boxes(tn_box_plan *plan, const tn_windows *windows, int64_t channels,
                        int64_t limit, int64_t bytes) {
    int64_t itemsize = tn_itemsize(windows->dtype), stride = channels;
    /* Pixels a large power of two apart would compete for a few sets of the cache. */
    if (stride * itemsize % 1024 == 0)
        stride += 64 / itemsize;
    plan->largest = largest_box(windows, limit, (double)bytes / (double)(stride * itemsize));
    if (!needs_copy(windows, channels)) {
        plan->bytes = 0;
        memcpy(plan->strides, windows->image.strides, sizeof plan->strides);
        return TN_OK;
    }
    if (covered_pixels(windows, plan->largest.sizes) * (double)(stride * itemsize) > 0x1p48)
        return tn_fail_no_memory();
    for (int i = TN_IMAGE_AXES - 1; i >= 0; i--) {
        plan->strides[i] = stride;
        stride *= extent(&windows->axes[i], plan->largest.sizes[i]);
    }
    plan->bytes = stride * itemsize;
    return TN_OK;
}

tn_box tn_box_at(const tn_box_plan *plan, const tn_windows *windows, int64_t begin, int64_t end) {
    tn_box box = {.count = 1};
    int64_t rest = begin;
    bool whole = true;
    for (int i = TN_IMAGE_AXES - 1; i >= 0; i--) {
        int64_t count = windows->axes[i].count;
        box.start[i] = rest % count;
        rest /= count;
        int64_t size = whole ? plan->largest.sizes[i] : 1;
        if (size > count - box.start[i])
            size = count - box.start[i];
        if (size > (end - begin) / box.count)
            size = (end - begin) / box.count;
        box.sizes[i] = size;
        box.count *= size;
        whole &= size == count;
    }
    return box;
}

/* The pixels that a box covers along one axis: `count` from `first`, of which those from `low` to
 * before `high` are inside the image. */
typedef struct {
    int64_t first, count, low, high;
} cover;

static cover cover_of(const tn_windows *windows, const tn_box *box, int i) {
    const tn_window_axis *axis = &windows->axes[i];
    cover c = {axis->origin + box->start[i] * axis->stride, extent(axis, box->sizes[i]), 0, 0};
    c.low = c.first > 0 ? 0 : -c.first < c.count ? -c.first : c.count;
    c.high = windows->image.sizes[i] - c.first;
    c.high = c.high < c.low ? c.low : c.high < c.count ? c.high : c.count;
    return c;
}

static void zero_pixels(char *row, int64_t begin, int64_t end, int64_t pixel_bytes) {
    if (begin < end)
        memset(row + begin * pixel_bytes, 0, (size_t)((end - begin) * pixel_bytes));
}

/* Zeros the places of a copy that are outside the image, along `axis` and those after it. */
static void zero_margins(char *to, const cover *covers, const tn_span *spans, int axis) {
    cover c = covers[axis];
    zero_pixels(to, 0, c.low, spans[axis].to);
    zero_pixels(to, c.high, c.count, spans[axis].to);
    for (int64_t i = c.low; axis < TN_WIDTH && i < c.high; i++)
        zero_margins(to + i * spans[axis].to, covers, spans, axis + 1);
}

char *tn_load_box(const tn_box_plan *plan, const tn_windows *windows, const tn_box *box,
                  int64_t channel, int64_t channels, char *buffer) {
    const tn_image *image = &windows->image;
    int64_t itemsize = tn_itemsize(windows->dtype), from = channel * image->channel_stride, to = 0;
    cover covers[TN_IMAGE_AXES];
    tn_span spans[TN_IMAGE_AXES + 1];
    bool empty = false;
    for (int i = 0; i < TN_IMAGE_AXES; i++) {
        cover c = covers[i] = cover_of(windows, box, i);
        spans[i] =
            (tn_span){c.high - c.low, plan->strides[i] * itemsize, image->strides[i] * itemsize};
        empty |= c.low == c.high;
        from += empty ? 0 : (c.first + c.low) * image->strides[i];
        to += c.low * plan->strides[i];
    }
    if (!plan->bytes)
        return image->data + from * itemsize;
    zero_margins(buffer, covers, spans, 0);
    spans[TN_IMAGE_AXES] = (tn_span){channels, itemsize, image->channel_stride * itemsize};
    if (!empty)
        tn_move(buffer + to * itemsize, image->data + from * itemsize, itemsize, spans,
                TN_IMAGE_AXES + 1);
    return buffer;
}

void tn_grid_offsets(int64_t *offsets, const int64_t *sizes, const int64_t *steps, int64_t run) {
    for (int64_t i = 0; i < run; i++)
        offsets[i] = i;
    for (int axis = TN_IMAGE_AXES - 1; axis >= 0; axis--) {
        for (int64_t copy = 1; copy < sizes[axis]; copy++)
            for (int64_t i = 0, shift = copy * steps[axis]; i < run; i++)
                offsets[copy * run + i] = offsets[i] + shift;
        run *= sizes[axis];
    }
}
