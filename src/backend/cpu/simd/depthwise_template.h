/* The kernels of depthwise.h for one element type: see element.h. */
#ifndef TN_BACKEND_CPU_SIMD_DEPTHWISE_TEMPLATE_H
#define TN_BACKEND_CPU_SIMD_DEPTHWISE_TEMPLATE_H

#include "backend/cpu/depthwise.h"
#include "backend/cpu/simd/element.h"

enum { ROWS = 9, SIDE = 3, TAPS = SIDE * SIDE };

INLINE V load_bias(const char *bias, int64_t channel, int64_t count) {
    return bias ? load_first((const T *)bias + channel, count) : (V){0};
}

/* `count` columns from `column`, in ROWS rows from `row`. Past the end it repeats the last. */
INLINE void tile(const tn_gemm *g, int64_t row, int64_t column, int64_t count) {
    const T *a[ROWS], *b = (const T *)g->b.data + column;
    V sums[ROWS], bias = load_bias(g->bias, column, count);
    UNROLLED for (int i = 0; i < ROWS; i++) {
        a[i] = opaque((const T *)g->a.data + column + g->a_rows[tn_least(row + i, g->m - 1)]);
        sums[i] = bias;
    }
    for (int64_t k = 0; k < g->k; k++, b += g->b.row_stride) {
        V y = load_first(b, count);
        UNROLLED for (int i = 0; i < ROWS; i++) {
            sums[i] = multiply_add(load_first(a[i] + g->a_columns[k], count), y, sums[i]);
        }
    }
    UNROLLED for (int i = 0; i < ROWS; i++) {
        if (row + i >= g->m)
            break;
        int64_t offset = g->c_rows ? g->c_rows[row + i] : (row + i) * g->c.row_stride;
        store_sum((T *)g->c.data + column + offset, sums[i], g->accumulate, count);
    }
}

static void multiply(const tn_gemm *gemm) {
    const tn_gemm g = *gemm;
    int64_t whole = g.n & -W;
    for (int64_t column = 0; column < whole; column += W)
        for (int64_t row = 0; row < g.m; row += ROWS)
            tile(&g, row, column, W);
    for (int64_t row = 0; whole < g.n && row < g.m; row += ROWS)
        tile(&g, row, whole, g.n % W);
}

/* One row of windows, in `count` channels. */
typedef struct {
    const T *x;
    T *y;
    int64_t row_step, x_step, y_step, width, count;
} line;

INLINE void load_column(V pixels[SIDE], line l, int64_t column) {
    UNROLLED for (int i = 0; i < SIDE; i++) {
        pixels[i] = load_first(l.x + column * l.x_step + i * l.row_step, l.count);
    }
}

/* Adds a column of pixels times column `j` of the weights. */
INLINE V add_column(V sum, const V pixels[SIDE], const V weights[TAPS], int j) {
    UNROLLED for (int i = 0; i < SIDE; i++) {
        sum = multiply_add(pixels[i], weights[i * SIDE + j], sum);
    }
    return sum;
}

/* Each column of pixels is loaded once: it ends one window, continues one and starts one. */
INLINE void slide_to_target(line l, const V weights[TAPS], V bias) {
    V pixels[SIDE];
    load_column(pixels, l, 0);
    V first = add_column(bias, pixels, weights, 0);
    load_column(pixels, l, 1);
    V second = add_column(first, pixels, weights, 1);
    first = add_column(bias, pixels, weights, 0);
    for (int64_t i = 0; i < l.width; i++) {
        load_column(pixels, l, i + 2);
        store_first(l.y + i * l.y_step, add_column(second, pixels, weights, 2), l.count);
        second = add_column(first, pixels, weights, 1);
        first = add_column(bias, pixels, weights, 0);
    }
}

INLINE void slide_to_weights(line l, V sums[TAPS]) {
    V window[SIDE][SIDE];
    load_column(window[0], l, 0);
    load_column(window[1], l, 1);
    for (int64_t i = 0; i < l.width; i++) {
        load_column(window[2], l, i + 2);
        V y = load_first(l.y + i * l.y_step, l.count);
        UNROLLED for (int tap = 0; tap < TAPS; tap++) {
            sums[tap] = multiply_add(window[tap % SIDE][tap / SIDE], y, sums[tap]);
        }
        UNROLLED for (int row = 0; row < SIDE; row++) {
            window[0][row] = window[1][row], window[1][row] = window[2][row];
        }
    }
}

INLINE void slide_channels(const tn_correlation *job, const tn_box_task *task, bool to_weights,
                           int64_t channel, int64_t count) {
    T *taps = (T *)task->weights + task->column + channel;
    V weights[TAPS], bias = load_bias(task->bias, channel, count);
    UNROLLED for (int i = 0; i < TAPS; i++) {
        weights[i] = to_weights ? (V){0} : load_first(taps + i * job->groups, count);
    }
    line l = {.row_step = task->source_strides[TN_HEIGHT],
              .x_step = task->source_strides[TN_WIDTH],
              .y_step = job->target.strides[TN_WIDTH],
              .width = task->box.sizes[TN_WIDTH],
              .count = count};
    for (int64_t first = 0; first < task->box.count; first += l.width) {
        l.x = (const T *)task->source + task->window_offsets[first] + channel;
        l.y = (T *)task->target + task->target_offsets[first] + channel;
        if (to_weights)
            slide_to_weights(l, weights);
        else
            slide_to_target(l, weights, bias);
    }
    UNROLLED for (int i = 0; i < TAPS; i++) {
        if (to_weights)
            store_sum(taps + i * job->groups, weights[i], task->accumulate, count);
    }
}

INLINE void slide_box(const tn_correlation *job, const tn_box_task *task, bool to_weights) {
    int64_t whole = task->groups & -W;
    for (int64_t channel = 0; channel < whole; channel += W)
        slide_channels(job, task, to_weights, channel, W);
    if (whole < task->groups)
        slide_channels(job, task, to_weights, whole, task->groups % W);
}

static void slide(const tn_correlation *job, const tn_box_task *task) {
    if (job->to_weights)
        slide_box(job, task, true);
    else
        slide_box(job, task, false);
}

const tn_depthwise_kernels TN_SIMD(OF_T(tn_depthwise)) = {multiply, slide};

#endif
