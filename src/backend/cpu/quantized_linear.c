/* QUANTIZED_LINEAR: rounds the rows of x, and shares bands of them and panels of the weights
 * between the threads. */
#include "backend/cpu/quantized_linear.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/threads.h"
#include "core/integer.h"
#include "core/memory.h"

#include <string.h>

/* A band has enough rows to repay unpacking the weights, and few enough to stay in the cache. */
enum { LEAST_BAND_ROWS = 96, MOST_BAND_ROWS = 64 * TN_TILE_ROWS };

typedef struct {
    const tn_quantized_kernels *kernels;
    const tn_format_kernels *format;
    tn_panel_product whole;
    const float *x;
    int64_t tile_rows, tiles, panels, bands;
    char *rounded, *space;
    int64_t part_bytes;
} job;

static int64_t ceiling(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static void round_tiles(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    const job *j = context;
    int64_t slices = j->whole.slices, bytes = j->kernels->slice_bytes;
    for (int64_t row = begin * j->tile_rows; row < end * j->tile_rows; row++) {
        int64_t place = row % j->tile_rows, source = tn_least(row, j->whole.rows - 1);
        j->format->round(j->x + source * slices * TN_SLICE_VALUES, slices,
                         j->rounded + ((row - place) * slices + place) * bytes, j->tile_rows);
    }
}

/* The last panel may have too few `columns`. It is padded with zeros, in the space that follows. */
static void multiply_padded(const job *j, tn_panel_product p, int64_t columns, char *space) {
    int64_t width = j->kernels->columns;
    float *y = p.y, *bias = (float *)(space + TN_PANEL_BYTES);
    p.y = bias + width, p.y_step = width;
    uint8_t *weights = (uint8_t *)(p.y + p.rows * width);
    memset(bias, 0, (size_t)width * sizeof *bias);
    memset(weights, 0, (size_t)(width * p.row_bytes));
    p.bias = p.bias ? memcpy(bias, p.bias, (size_t)columns * sizeof *bias) : NULL;
    p.weights = memcpy(weights, p.weights, (size_t)(columns * p.row_bytes));
    j->format->multiply(&p, space);
    for (int64_t row = 0; row < p.rows; row++)
        memcpy(y + row * j->whole.y_step, p.y + row * width, (size_t)columns * sizeof *y);
}

static void multiply_panels(void *context, int64_t begin, int64_t end, int part) {
    const job *j = context;
    char *space = j->space + part * j->part_bytes;
    int64_t band_tiles = ceiling(j->tiles, j->bands);
    for (int64_t item = begin; item < end; item++) {
        int64_t row = item / j->panels * band_tiles * j->tile_rows;
        int64_t column = item % j->panels * j->kernels->columns;
        tn_panel_product p = j->whole;
        if ((p.rows = tn_least(p.rows - row, band_tiles * j->tile_rows)) <= 0)
            return;
        p.x += row * p.slices * j->kernels->slice_bytes;
        p.weights += column * p.row_bytes;
        p.bias = p.bias ? p.bias + column : NULL;
        p.y += row * p.y_step + column;
        if (column + j->kernels->columns <= p.y_step)
            j->format->multiply(&p, space);
        else
            multiply_padded(j, p, p.y_step - column, space);
    }
}

static tn_status multiply(job *j) {
    const tn_panel_product *p = &j->whole;
    int64_t width = j->kernels->columns;
    j->tile_rows = p->tiled ? TN_TILE_ROWS : 1;
    j->tiles = ceiling(p->rows, j->tile_rows);
    j->panels = ceiling(p->y_step, width);
    double slices = (double)p->rows * (double)p->slices;
    int parts = tn_parts(j->tiles * j->panels,
                         (double)p->y_step * (0.08 * slices + 0.02 * (double)p->row_bytes));
    /* With a band for each thread, its rows stay in that core's cache from one op to the next. */
    j->bands = p->rows >= (int64_t)parts * LEAST_BAND_ROWS
                   ? parts * ceiling(p->rows, (int64_t)parts * MOST_BAND_ROWS)
                   : ceiling(p->rows, MOST_BAND_ROWS);
    int64_t padding = (MOST_BAND_ROWS + 1) * (int64_t)sizeof(float) + p->row_bytes;
    j->part_bytes = TN_PANEL_BYTES + (p->y_step % width ? tn_whole_lines(width * padding) : 0);
    int64_t rounded_bytes = j->tiles * j->tile_rows * p->slices * j->kernels->slice_bytes;
    if (!(j->space = tn_block_alloc((size_t)(parts * j->part_bytes + rounded_bytes))))
        return TN_ERROR_OUT_OF_MEMORY;
    j->whole.x = j->rounded = j->space + parts * j->part_bytes;
    tn_parallel(tn_parts(j->tiles, 4 * slices), j->tiles, round_tiles, j);
    tn_parallel(parts, j->bands * j->panels, multiply_panels, j);
    tn_block_free(j->space);
    return TN_OK;
}

enum { X, BLOCKS, BIAS, Y, OPERANDS };

static tn_status multiply_dense(tn_quant format, tn_tensor *const *t) {
    const tn_quantized_kernels *kernels =
        tn_has_byte_dots ? TN_SIMD_PICK(tn_quantized_dots) : TN_SIMD_PICK(tn_quantized_plain);
    int64_t columns = t[BLOCKS]->shape[0], rows = t[Y]->count / columns;
    return multiply(&(job){kernels, &kernels->formats[format],
                           .whole = {.rows = rows,
                                     .slices = t[X]->count / rows / TN_SLICE_VALUES,
                                     .tiled = rows > TN_THIN_ROWS,
                                     .weights = (const uint8_t *)tn_address(t[BLOCKS]),
                                     .row_bytes = t[BLOCKS]->shape[1],
                                     .bias = t[BIAS] ? (const float *)tn_address(t[BIAS]) : NULL,
                                     .y = (float *)tn_address(t[Y]),
                                     .y_step = columns},
                           .x = (const float *)tn_address(t[X])});
}

tn_status tn_cpu_quantized_linear(const tn_launch *launch) {
    tn_tensor *output = launch->outputs.values[0], *dense[OPERANDS] = {0};
    bool ready = (dense[Y] = tn_cpu_dense_target(output, TN_F32, NULL));
    for (int i = 0; ready && i < launch->inputs.count; i++)
        ready =
            (dense[i] = tn_cpu_dense(launch->inputs.values[i], i == BLOCKS ? TN_U8 : TN_F32, NULL));
    tn_status status =
        ready ? multiply_dense(*(const tn_quant *)launch->params, dense) : tn_raised();
    if (status == TN_OK && dense[Y] != output)
        status = tn_cpu_copy(output, dense[Y]);
    for (int i = 0; i < OPERANDS; i++)
        tn_release(dense[i]);
    return status;
}
