/* TN_PRIMITIVE_POOL: cuts each row of windows into spans for the kernels. A thread takes whole rows
 * of the result, so in a backward pass it does just those taps that fall in its rows of x. */
#include "backend/cpu/pool.h"

#include "backend/cpu/blend.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/threads.h"

#include <string.h>

enum { X, Y, TAPS, OPERANDS };
enum { HEIGHT = 2, WIDTH = 3 };

typedef struct {
    const tn_pool_params *params;
    tn_tensor *x, *y, *taps; /* dense, channels last */
    void (*kernel)(const tn_pool_span *span);
    bool overlap, gaps; /* a pixel of x may be in several windows, or in none */
} pooling;

/* The taps of a window that lie in a range of pixels. */
typedef struct {
    int64_t first, count;
    int64_t pixel; /* of the first, if there is one */
} taps_inside;

static taps_inside clip(const tn_window *w, int64_t index, int64_t low, int64_t high) {
    int64_t start = index * w->stride - w->padding, first = 0, end = w->taps;
    if (start < low)
        first = (low - start - 1) / w->dilation + 1;
    if (start + (w->taps - 1) * w->dilation >= high)
        end = start < high ? (high - start - 1) / w->dilation + 1 : 0;
    return first < end ? (taps_inside){first, end - first, start + first * w->dilation}
                       : (taps_inside){0, 0, low};
}

/* One axis's factor of a mean's divisor. */
static int64_t counted_taps(const pooling *p, int axis, int64_t index) {
    const tn_window *w = &p->params->windows[axis - HEIGHT];
    int64_t margin = p->params->count_padding ? w->padding : 0;
    return clip(w, index, -margin, p->x->shape[axis] + margin).count;
}

static char *pixel_of(const tn_tensor *t, int64_t image, int64_t row, int64_t column) {
    int64_t pixel = (image * t->shape[HEIGHT] + row) * t->shape[WIDTH] + column;
    return tn_address(t) + pixel * t->shape[1] * tn_itemsize(t->dtype);
}

/* One row of windows, in the given `rows` of their taps. */
static void run_row(const pooling *p, int64_t image, int64_t row, taps_inside rows) {
    const tn_window *down = &p->params->windows[0], *across = &p->params->windows[1];
    int64_t channels = p->x->shape[1], width = p->x->shape[WIDTH], count = p->y->shape[WIDTH];
    tn_pool_span span = {.channels = channels,
                         .rows = rows.count,
                         .row_step = rows.count > 1 ? down->dilation * width * channels : 0,
                         .taps_across = across->taps,
                         .wide_taps = p->taps && p->taps->dtype == TN_I32,
                         .overlap = p->overlap};
    for (int64_t i = 0; i < count; i += span.windows) {
        taps_inside columns = clip(across, i, 0, width);
        int64_t room = width - 1 - columns.pixel - (across->taps - 1) * across->dilation;
        span.windows = columns.count == across->taps ? room / across->stride + 1 : 1;
        span.window_step = span.windows > 1 ? across->stride * channels : 0;
        span.columns = columns.count;
        span.column_step = columns.count > 1 ? across->dilation * channels : 0;
        span.first_tap = rows.first * across->taps + columns.first;
        span.divisor =
            p->taps ? 1 : (double)counted_taps(p, HEIGHT, row) * (double)counted_taps(p, WIDTH, i);
        span.x = pixel_of(p->x, image, rows.pixel, columns.pixel);
        span.y = pixel_of(p->y, image, row, i);
        span.taps = p->taps ? pixel_of(p->taps, image, row, i) : NULL;
        p->kernel(&span);
    }
}

static void make_y_rows(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    const pooling *p = context;
    for (int64_t i = begin, height = p->y->shape[HEIGHT]; i < end; i++)
        run_row(p, i / height, i % height,
                clip(&p->params->windows[0], i % height, 0, p->x->shape[HEIGHT]));
}

static void zero_rows(const pooling *p, int64_t image, int64_t begin, int64_t end) {
    if (p->overlap || p->gaps) {
        char *first = pixel_of(p->x, image, begin, 0);
        memset(first, 0, (size_t)(pixel_of(p->x, image, end, 0) - first));
    }
}

/* Rows are zeroed just before their first window, so that memory is crossed once. */
static void make_x_band(const pooling *p, int64_t image, int64_t low, int64_t high) {
    const tn_window *down = &p->params->windows[0];
    int64_t ready = low;
    for (int64_t row = 0; row < p->y->shape[HEIGHT]; row++) {
        taps_inside rows = clip(down, row, low, high);
        if (rows.count == 0)
            continue;
        int64_t reached = rows.pixel + (rows.count - 1) * down->dilation + 1;
        if (ready < reached) {
            zero_rows(p, image, ready, reached);
            ready = reached;
        }
        run_row(p, image, row, rows);
    }
    zero_rows(p, image, ready, high);
}

static void make_x_rows(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    const pooling *p = context;
    int64_t height = p->x->shape[HEIGHT];
    for (int64_t image = begin / height; image * height < end; image++) {
        int64_t low = begin - image * height, high = end - image * height;
        make_x_band(p, image, low > 0 ? low : 0, high < height ? high : height);
    }
}

static const tn_pool_kernels *find_kernels(tn_dtype dtype) {
    return dtype == TN_F32   ? TN_SIMD_PICK(tn_pool_f32)
           : dtype == TN_F64 ? TN_SIMD_PICK(tn_pool_f64)
           : dtype == TN_U64 ? TN_SIMD_PICK(tn_pool_u64)
                             : TN_SIMD_PICK(tn_pool_i64);
}

static void run_pooling(const tn_pool_params *params, tn_tensor *const *operands) {
    pooling p = {params,
                 operands[X],
                 operands[Y],
                 operands[TAPS],
                 find_kernels(operands[X]->dtype)->modes[params->mode],
                 false,
                 false};
    bool to_x = tn_pool_makes_x(params->mode);
    double taps = (double)p.y->count;
    for (int axis = HEIGHT; axis <= WIDTH; axis++) {
        const tn_window *w = &params->windows[axis - HEIGHT];
        p.overlap |= to_x && (w->taps - 1) * w->dilation >= w->stride;
        p.gaps |=
            w->taps < w->stride || p.y->shape[axis] * w->stride - w->padding < p.x->shape[axis];
        taps *= (double)w->taps;
    }
    int64_t rows = p.x->shape[0] * (to_x ? p.x : p.y)->shape[HEIGHT];
    double lanes = p.x->shape[1] < 16 ? (double)p.x->shape[1] : 16;
    tn_parallel(tn_parts(rows, taps / lanes), rows, to_x ? make_x_rows : make_y_rows, &p);
}

static tn_dtype kernel_dtype(tn_dtype dtype) {
    return tn_isdtype(dtype, TN_KIND_INTEGER) && dtype != TN_U64 ? TN_I64 : tn_compute_dtype(dtype);
}

tn_status tn_cpu_pool(const tn_launch *launch) {
    const tn_pool_params *params = launch->params;
    if (params->mode == TN_POOL_BLEND)
        return tn_cpu_blend(launch);
    tn_tensor *const *inputs = launch->inputs.values, *const *outputs = launch->outputs.values;
    bool to_x = tn_pool_makes_x(params->mode), to_taps = params->mode == TN_POOL_MAX;
    tn_tensor *given[] = {[X] = to_x ? outputs[0] : inputs[0],
                          [Y] = to_x ? inputs[0] : outputs[0],
                          [TAPS] = to_taps                    ? outputs[1]
                                   : launch->inputs.count > 1 ? inputs[1]
                                                              : NULL};
    const bool written[] = {[X] = to_x, [Y] = !to_x, [TAPS] = to_taps};
    int64_t order[4];
    tn_channels_last(4, order);
    tn_tensor *dense[OPERANDS] = {NULL};
    bool ready = true;
    for (int i = 0; i < (given[TAPS] ? OPERANDS : TAPS) && ready; i++) {
        tn_dtype dtype = i == TAPS ? given[i]->dtype : kernel_dtype(given[i]->dtype);
        dense[i] = (written[i] ? tn_cpu_dense_target : tn_cpu_dense)(given[i], dtype, order);
        ready = dense[i];
    }
    if (ready)
        run_pooling(params, dense);
    tn_status status = ready ? TN_OK : tn_last_error()->code;
    for (int i = 0; i < OPERANDS; i++) {
        if (!status && written[i] && dense[i] != given[i])
            status = tn_cpu_copy(given[i], dense[i]);
        tn_release(dense[i]);
    }
    return status;
}
