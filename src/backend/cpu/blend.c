/* A few rows of the result at a time are first blended from whole rows of the image, and then from
 * their pixels. Rows of one channel are turned for that, so that they become the channels of one.
 */
#include "backend/cpu/blend.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/move.h"
#include "backend/cpu/threads.h"
#include "core/memory.h"

enum { X, ROWS, COLUMNS, Y, OPERANDS };
enum { BATCH, HEIGHT, WIDTH, CHANNELS };
enum { TILE_BYTES = 16 << 10, MOST_ROWS = 64 };

typedef struct {
    tn_tensor *dense[OPERANDS];
    const tn_blend_kernels *kernels;
    int64_t item, old_row, new_row; /* in bytes */
    int64_t tile;                   /* rows */
    int64_t room;                   /* bytes for a tile of old or new rows; a part has two */
    char *space;
} blending;

static bool changes(const blending *b, int axis) {
    return b->dense[X]->shape[axis] > 1 || b->dense[Y]->shape[axis] > 1;
}

/* `count` runs of `length` elements, by the entries of a table from `first`. */
static void blend(const blending *b, int table, int64_t first, int64_t count, char *to,
                  const char *from, int64_t length) {
    const tn_tensor *t = b->dense[table];
    b->kernels->blend(to, from, count, length, (const double *)tn_address(t) + first * t->shape[1],
                      t->shape[1] / 2);
}

/* Rows are counted through the whole batch. */
static void blend_rows(const blending *b, char *to, int64_t first, int64_t count) {
    const tn_tensor *x = b->dense[X];
    int64_t height = b->dense[Y]->shape[HEIGHT], image_bytes = x->shape[HEIGHT] * b->old_row;
    const char *image = tn_address(x) + first / height * image_bytes;
    for (int64_t row = first % height; count > 0; row = 0, image += image_bytes) {
        int64_t run = tn_least(count, height - row);
        blend(b, ROWS, row, run, to, image, x->shape[WIDTH] * x->shape[CHANNELS]);
        to += run * b->old_row, count -= run;
    }
}

static void transpose(char *to, const char *from, int64_t rows, int64_t columns, int64_t item) {
    tn_move(to, from, item, (tn_span[]){{rows, item, columns * item}, {columns, rows * item, item}},
            2);
}

/* `from` may be the first room. */
static void blend_columns(const blending *b, char *to, const char *from, int64_t count,
                          char *rooms) {
    int64_t width = b->dense[Y]->shape[WIDTH], channels = b->dense[Y]->shape[CHANNELS];
    if (channels > 1) {
        for (int64_t i = 0; i < count; i++)
            blend(b, COLUMNS, 0, width, to + i * b->new_row, from + i * b->old_row, channels);
        return;
    }
    transpose(rooms + b->room, from, count, b->dense[X]->shape[WIDTH], b->item);
    blend(b, COLUMNS, 0, width, rooms, rooms + b->room, count);
    transpose(to, rooms, width, count, b->item);
}

static void blend_part(void *context, int64_t begin, int64_t end, int part) {
    const blending *b = context;
    char *result = tn_address(b->dense[Y]), *rooms = b->space + 2 * b->room * part;
    if (!changes(b, WIDTH)) {
        blend_rows(b, result + begin * b->new_row, begin, end - begin);
        return;
    }
    for (int64_t first = begin; first < end; first += b->tile) {
        int64_t count = tn_least(b->tile, end - first);
        if (changes(b, HEIGHT))
            blend_rows(b, rooms, first, count);
        const char *from =
            changes(b, HEIGHT) ? rooms : tn_address(b->dense[X]) + first * b->old_row;
        blend_columns(b, result + first * b->new_row, from, count, rooms);
    }
}

static tn_status run(blending *b) {
    const tn_tensor *x = b->dense[X], *y = b->dense[Y];
    b->kernels = x->dtype == TN_F32 ? TN_SIMD_PICK(tn_blend_f32) : TN_SIMD_PICK(tn_blend_f64);
    b->item = tn_itemsize(x->dtype);
    b->old_row = x->shape[WIDTH] * x->shape[CHANNELS] * b->item;
    b->new_row = y->shape[WIDTH] * y->shape[CHANNELS] * b->item;
    int64_t rows = y->shape[BATCH] * y->shape[HEIGHT];
    int64_t longer = b->old_row > b->new_row ? b->old_row : b->new_row;
    int64_t step =
        x->shape[CHANNELS] > 1 ? 1 : TN_ALIGNMENT / b->item; /* whole vectors, if turned */
    b->tile = tn_least(tn_least((TILE_BYTES / longer / step + 1) * step, MOST_ROWS), rows);
    b->room =
        changes(b, WIDTH) ? (b->tile * longer + TN_ALIGNMENT - 1) & -TN_ALIGNMENT : TN_ALIGNMENT;
    int parts = tn_parts(rows, (double)(x->count + y->count) / 6);
    if (!(b->space = tn_block_alloc((size_t)(2 * b->room * parts))))
        return TN_ERROR_OUT_OF_MEMORY;
    tn_parallel(parts, rows, blend_part, b);
    tn_block_free(b->space);
    return TN_OK;
}

tn_status tn_cpu_blend(const tn_launch *launch) {
    tn_tensor *const *in = launch->inputs.values, *y = launch->outputs.values[0];
    blending b = {0};
    bool ready = (b.dense[X] = tn_cpu_dense(in[X], y->dtype, NULL)) &&
                 (b.dense[ROWS] = tn_cpu_dense(in[ROWS], TN_F64, NULL)) &&
                 (b.dense[COLUMNS] = tn_cpu_dense(in[COLUMNS], TN_F64, NULL)) &&
                 (b.dense[Y] = tn_cpu_dense_target(y, y->dtype, NULL));
    tn_status status = ready ? run(&b) : tn_raised();
    if (!status && b.dense[Y] != y)
        status = tn_cpu_copy(y, b.dense[Y]);
    for (int i = 0; i < OPERANDS; i++)
        tn_release(b.dense[i]);
    return status;
}
