/* TN_PRIMITIVE_POOL: cuts each row of windows into spans for the kernels. A thread takes whole rows
 * of the result, so in a backward pass it does just those taps that fall in its rows of x. Small
 * images that the kernels cannot take as they are go through the cache, a few planes at a time. */
#include "backend/cpu/pool.h"

#include "backend/cpu/blend.h"
#include "backend/cpu/cast.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/move.h"
#include "backend/cpu/peaks.h"
#include "backend/cpu/threads.h"
#include "core/memory.h"

#include <string.h>

enum { X, Y, TAPS, OPERANDS };
enum { HEIGHT = 2, WIDTH = 3 };
enum { LANES = 16, FEW_CHANNELS = LANES / 2, STAGE_BYTES = 16 << 10 };

/* Dense, with the channels last. */
typedef struct {
    char *data;
    int64_t sizes[4], itemsize;
} images;

typedef struct {
    tn_pool_params params;
    images of[OPERANDS]; /* there may be no taps */
    int count;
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
    const tn_window *w = &p->params.windows[axis - HEIGHT];
    int64_t margin = p->params.count_padding ? w->padding : 0;
    return clip(w, index, -margin, p->of[X].sizes[axis] + margin).count;
}

static char *pixel_of(const images *t, int64_t image, int64_t row, int64_t column) {
    int64_t pixel = (image * t->sizes[HEIGHT] + row) * t->sizes[WIDTH] + column;
    return t->data + pixel * t->sizes[1] * t->itemsize;
}

/* Runs a span as the channels of one window, for which each tap's pixels are brought together. */
static void run_staged(const pooling *p, const tn_pool_span *span) {
    _Alignas(TN_ALIGNMENT) char stage[STAGE_BYTES];
    int64_t size = p->of[X].itemsize, lanes = span->windows * span->channels;
    tn_pool_span one = *span;
    one.x = stage, one.windows = 1, one.channels = lanes;
    one.column_step = lanes, one.row_step = lanes * span->columns;
    for (int back = 0; back < 2; back++) {
        tn_span spans[] = {{span->channels, size, size},
                           {span->windows, span->channels * size, span->window_step * size},
                           {span->columns, one.column_step * size, span->column_step * size},
                           {span->rows, one.row_step * size, span->row_step * size}};
        if (back)
            p->kernel(&one);
        if (tn_pool_makes_x(p->params.mode) ? back || p->overlap : !back)
            tn_move_either_way(stage, span->x, size, spans, 4, back);
    }
}

/* With few channels, neighbouring windows share a vector. */
static void run_span(const pooling *p, const tn_pool_span *span) {
    int64_t channels = span->channels, size = p->of[X].itemsize;
    if (span->window_step == channels && channels % LANES) {
        tn_pool_span one = *span;
        one.channels *= one.windows, one.windows = 1;
        p->kernel(&one);
        return;
    }
    if (channels >= FEW_CHANNELS / 2 || span->windows < LANES || span->rows * span->columns > 25 ||
        !span->rows) {
        p->kernel(span);
        return;
    }
    /* Columns that are added to the same pixels take turns. */
    tn_pool_span piece = *span;
    piece.columns = p->overlap ? 1 : span->columns;
    int64_t most = STAGE_BYTES / (piece.rows * piece.columns * channels * size) & -LANES;
    for (int64_t i = 0; i < span->windows; i += most) {
        piece.windows = tn_least(span->windows - i, most);
        piece.y = span->y + i * channels * size;
        piece.taps = span->taps ? span->taps + i * channels * p->of[TAPS].itemsize : NULL;
        for (int64_t j = 0; j < span->columns; j += piece.columns) {
            piece.x = span->x + (i * span->window_step + j * span->column_step) * size;
            piece.first_tap = span->first_tap + j;
            run_staged(p, &piece);
        }
    }
}

/* One row of windows, in the given `rows` of their taps. */
static void run_row(const pooling *p, int64_t image, int64_t row, taps_inside rows) {
    const tn_window *down = &p->params.windows[0], *across = &p->params.windows[1];
    int64_t channels = p->of[X].sizes[1], width = p->of[X].sizes[WIDTH],
            count = p->of[Y].sizes[WIDTH];
    tn_pool_span span = {.channels = channels,
                         .rows = rows.count,
                         .row_step = rows.count > 1 ? down->dilation * width * channels : 0,
                         .taps_across = across->taps,
                         .wide_taps = p->of[TAPS].itemsize > 1,
                         .overlap = p->overlap};
    for (int64_t i = 0; i < count; i += span.windows) {
        taps_inside columns = clip(across, i, 0, width);
        int64_t room = width - 1 - columns.pixel - (across->taps - 1) * across->dilation;
        span.windows = columns.count == across->taps ? room / across->stride + 1 : 1;
        span.window_step = span.windows > 1 ? across->stride * channels : 0;
        span.columns = columns.count;
        span.column_step = columns.count > 1 ? across->dilation * channels : 0;
        span.first_tap = rows.first * across->taps + columns.first;
        span.divisor = p->count > TAPS ? 1
                                       : (double)counted_taps(p, HEIGHT, row) *
                                             (double)counted_taps(p, WIDTH, i);
        span.x = pixel_of(&p->of[X], image, rows.pixel, columns.pixel);
        span.y = pixel_of(&p->of[Y], image, row, i);
        span.taps = p->count > TAPS ? pixel_of(&p->of[TAPS], image, row, i) : NULL;
        run_span(p, &span);
    }
}

static void make_y_rows(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    const pooling *p = context;
    for (int64_t i = begin, height = p->of[Y].sizes[HEIGHT]; i < end; i++)
        run_row(p, i / height, i % height,
                clip(&p->params.windows[0], i % height, 0, p->of[X].sizes[HEIGHT]));
}

static void zero_rows(const pooling *p, int64_t image, int64_t begin, int64_t end) {
    if (p->overlap || p->gaps) {
        char *first = pixel_of(&p->of[X], image, begin, 0);
        memset(first, 0, (size_t)(pixel_of(&p->of[X], image, end, 0) - first));
    }
}

/* Rows are zeroed just before their first window, so that memory is crossed once. */
static void make_x_band(const pooling *p, int64_t image, int64_t low, int64_t high) {
    const tn_window *down = &p->params.windows[0];
    int64_t ready = low;
    for (int64_t row = 0; row < p->of[Y].sizes[HEIGHT]; row++) {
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
    int64_t height = p->of[X].sizes[HEIGHT];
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

static tn_dtype kernel_dtype(int operand, tn_dtype dtype) {
    if (operand == TAPS)
        return dtype;
    return tn_isdtype(dtype, TN_KIND_INTEGER) && dtype != TN_U64 ? TN_I64 : tn_compute_dtype(dtype);
}

static bool is_written(const pooling *p, int operand) {
    tn_pool_mode mode = p->params.mode;
    return operand == TAPS ? mode == TN_POOL_MAX : (operand == X) == tn_pool_makes_x(mode);
}

/* All but where the images are. */
static pooling describe(const tn_pool_params *params, tn_tensor *const *given) {
    pooling p = {.params = *params,
                 .count = given[TAPS] ? OPERANDS : TAPS,
                 .kernel = find_kernels(kernel_dtype(X, given[X]->dtype))->modes[params->mode]};
    for (int i = 0; i < p.count; i++) {
        memcpy(p.of[i].sizes, given[i]->shape, sizeof p.of[i].sizes);
        p.of[i].itemsize = tn_itemsize(kernel_dtype(i, given[i]->dtype));
    }
    for (int axis = HEIGHT; axis <= WIDTH; axis++) {
        const tn_window *w = &params->windows[axis - HEIGHT];
        p.overlap |= is_written(&p, X) && (w->taps - 1) * w->dilation >= w->stride;
        p.gaps |= w->taps < w->stride ||
                  given[Y]->shape[axis] * w->stride - w->padding < given[X]->shape[axis];
    }
    return p;
}

static double count_taps(const pooling *p, const tn_tensor *y) {
    return (double)y->count * (double)p->params.windows[0].taps * (double)p->params.windows[1].taps;
}

static int64_t count_rows(const pooling *p) {
    return p->of[X].sizes[0] * p->of[is_written(p, X) ? X : Y].sizes[HEIGHT];
}

/* If windows leave the width as it is, a row is as good as one pixel with more channels. An image
 * is then one row, and one span does nearly all of it. */
static pooling with_rows_as_pixels(pooling p) {
    const tn_window *across = &p.params.windows[1];
    if (across->taps > 1 || across->stride > 1)
        return p;
    p.params.windows[1] = p.params.windows[0];
    p.params.windows[0] = (tn_window){1, 1, 0, 1};
    for (int i = 0; i < p.count; i++) {
        int64_t *sizes = p.of[i].sizes;
        sizes[1] *= sizes[WIDTH], sizes[WIDTH] = sizes[HEIGHT], sizes[HEIGHT] = 1;
    }
    return p;
}

static tn_part_fn *row_maker(const pooling *p) {
    return is_written(p, X) ? make_x_rows : make_y_rows;
}

static tn_status pool_whole(pooling *p, tn_tensor *const *given) {
    int64_t order[4];
    tn_channels_last(4, order);
    tn_tensor *dense[OPERANDS] = {NULL};
    bool ready = true;
    for (int i = 0; i < p->count && ready; i++) {
        dense[i] = (is_written(p, i) ? tn_cpu_dense_target : tn_cpu_dense)(
            given[i], kernel_dtype(i, given[i]->dtype), order);
        ready = dense[i];
        p->of[i].data = ready ? tn_address(dense[i]) : NULL;
    }
    double nanoseconds = count_taps(p, given[Y]) / (double)tn_least(given[X]->shape[1], LANES);
    if (given[X]->shape[0] >= tn_parts(INT64_MAX, nanoseconds))
        *p = with_rows_as_pixels(*p);
    if (ready)
        tn_parallel(tn_parts(count_rows(p), nanoseconds), count_rows(p), row_maker(p), p);
    tn_status status = ready ? TN_OK : tn_raised();
    for (int i = 0; i < p->count; i++) {
        if (!status && is_written(p, i) && dense[i] != given[i])
            status = tn_cpu_copy(given[i], dense[i]);
        tn_release(dense[i]);
    }
    return status;
}

/* A tile is some channels of some images, which become the channels of one. */

enum { TILE_VALUES = 8192, MOST_TILE_PIXELS = 8192 };

typedef struct {
    const pooling *whole;
    tn_tensor *const *given;
    int64_t images, channels; /* in a full tile */
    int64_t across;           /* tiles that share the channels */
    int64_t buffer_bytes;     /* each part has one for each operand, and one to convert from */
    char *space;
} tiling;

typedef struct {
    int64_t image, images, channel, channels;
} tile;

static void transfer(const tiling *t, tile at, int operand, char *buffer, char *spare, bool back) {
    const tn_tensor *x = t->given[operand];
    tn_dtype dtype = kernel_dtype(operand, x->dtype);
    int64_t size = tn_itemsize(x->dtype), pixel = at.images * at.channels * size;
    int64_t count = at.images * at.channels * x->shape[HEIGHT] * x->shape[WIDTH];
    tn_span spans[] = {{at.channels, size, x->strides[1] * size},
                       {at.images, at.channels * size, x->strides[0] * size},
                       {x->shape[WIDTH], pixel, x->strides[WIDTH] * size},
                       {x->shape[HEIGHT], x->shape[WIDTH] * pixel, x->strides[HEIGHT] * size}};
    char *far = tn_address(x) + (at.image * x->strides[0] + at.channel * x->strides[1]) * size;
    bool converts = dtype != x->dtype;
    if (converts && back)
        tn_convert(spare, x->dtype, buffer, dtype, count);
    tn_move_either_way(converts ? spare : buffer, far, size, spans, 4, back);
    if (converts && !back)
        tn_convert(buffer, dtype, spare, x->dtype, count);
}

static void pool_tiles(void *context, int64_t begin, int64_t end, int part) {
    const tiling *t = context;
    const int64_t *sizes = t->given[X]->shape;
    char *spare = t->space + part * (OPERANDS + 1) * t->buffer_bytes;
    for (int64_t index = begin; index < end; index++) {
        pooling p = *t->whole;
        tile at = {.image = index / t->across * t->images,
                   .channel = index % t->across * t->channels};
        at.images = tn_least(sizes[0] - at.image, t->images);
        at.channels = tn_least(sizes[1] - at.channel, t->channels);
        for (int i = 0; i < p.count; i++) {
            p.of[i].data = spare + (i + 1) * t->buffer_bytes;
            p.of[i].sizes[0] = 1, p.of[i].sizes[1] = at.images * at.channels;
            if (!is_written(&p, i))
                transfer(t, at, i, p.of[i].data, spare, false);
        }
        p = with_rows_as_pixels(p);
        row_maker (&p)(&p, 0, count_rows(&p), part);
        for (int i = 0; i < p.count; i++)
            if (is_written(&p, i))
                transfer(t, at, i, p.of[i].data, spare, true);
    }
}

static int64_t most_pixels(const pooling *p) {
    int64_t x = p->of[X].sizes[HEIGHT] * p->of[X].sizes[WIDTH],
            y = p->of[Y].sizes[HEIGHT] * p->of[Y].sizes[WIDTH];
    return x > y ? x : y;
}

static tn_status pool_in_tiles(const pooling *p, tn_tensor *const *given) {
    const int64_t *sizes = given[X]->shape;
    /* Transposes of narrow values take twice the lanes. */
    int64_t unit = tn_itemsize(given[X]->dtype) < 4 ? 2 * LANES : LANES;
    int64_t planes = (TILE_VALUES / most_pixels(p) + unit) & -unit;
    tiling t = {p, given, .channels = tn_least(sizes[1], planes)};
    t.images = tn_least(sizes[0], planes / t.channels);
    t.across = (sizes[1] - 1) / t.channels + 1;
    t.buffer_bytes = tn_whole_lines(t.images * t.channels * most_pixels(p) * p->of[X].itemsize);
    int64_t tiles = ((sizes[0] - 1) / t.images + 1) * t.across;
    int parts = tn_parts(tiles, (count_taps(p, given[Y]) + 2 * (double)given[X]->count) / LANES);
    if (!(t.space = tn_block_alloc((size_t)(parts * (OPERANDS + 1) * t.buffer_bytes))))
        return TN_ERROR_OUT_OF_MEMORY;
    tn_parallel(parts, tiles, pool_tiles, &t);
    tn_block_free(t.space);
    return TN_OK;
}

static bool suits_tiles(const pooling *p, const tn_tensor *x) {
    int64_t channels = x->shape[1], order[4];
    if (most_pixels(p) > MOST_TILE_PIXELS || x->shape[0] * channels < FEW_CHANNELS)
        return false;
    if (channels < FEW_CHANNELS)
        return p->params.windows[1].stride > 1 || p->of[Y].sizes[WIDTH] * channels < 8 * LANES;
    tn_channels_last(4, order);
    return most_pixels(p) <= MOST_TILE_PIXELS / 2 &&
           !tn_cpu_is_dense_as(x, kernel_dtype(X, x->dtype), order);
}

tn_status tn_cpu_pool(const tn_launch *launch) {
    const tn_pool_params *params = launch->params;
    if (params->mode == TN_POOL_BLEND)
        return tn_cpu_blend(launch);
    if (params->mode == TN_POOL_PEAKS)
        return tn_cpu_peaks(launch);
    tn_tensor *const *inputs = launch->inputs.values, *const *outputs = launch->outputs.values;
    bool to_x = tn_pool_makes_x(params->mode);
    tn_tensor *given[] = {[X] = to_x ? outputs[0] : inputs[0],
                          [Y] = to_x ? inputs[0] : outputs[0],
                          [TAPS] = params->mode == TN_POOL_MAX ? outputs[1]
                                   : launch->inputs.count > 1  ? inputs[1]
                                                               : NULL};
    pooling p = describe(params, given);
    return suits_tiles(&p, given[X]) ? pool_in_tiles(&p, given) : pool_whole(&p, given);
}
