/* Cuts a pass into blocks for the threads, and brings each block to a kernel. */
#include "backend/cpu/reduce_pass.h"

#include "backend/cpu/cast.h"
#include "backend/cpu/threads.h"

#include <string.h>

/* A kernel adds at most a few dozen terms one after another, in any lane. */
enum {
    BLOCK_BYTES = 32768, /* the longest chunk of a row, and what a block of short ones holds */
    COLUMN_CHUNK = 128,
    STRIP_BYTES = 16384, /* of the column totals, which stay in the first cache */
    TILE_BYTES = 16384,
    TILE_ROWS = 8,
    NARROW = 64, /* rows narrower than this are laid side by side, FOLD at a time */
    FOLD = 16,
    LARGEST_ITEM = 16
};

/* A block has `span` lines of the fastest axis across, and `batch` entries of the next. */
typedef struct {
    const tn_reduce_pass *pass;
    int64_t span, spans, batch, batches;
} blocking;

static int64_t round_up(int64_t size, int64_t power_of_two) {
    return (size + power_of_two - 1) & -power_of_two;
}

/* How many elements that the kernels read fill `bytes`. */
static int64_t room_in(const tn_reduce_pass *pass, int64_t bytes) {
    return bytes >> __builtin_ctzll((uint64_t)tn_itemsize(pass->read_dtype));
}

static int64_t block_room(const tn_reduce_pass *pass) {
    return room_in(pass, pass->staged ? TILE_BYTES : BLOCK_BYTES);
}

void tn_plan_pass(tn_reduce_pass *pass) {
    const tn_line_axis *along = &pass->lines.along, *inner = &pass->lines.across[0];
    const tn_line_axis *fastest = pass->by_rows ? along : inner;
    pass->staged = fastest->steps[0] != 1 || pass->cast_dtype != pass->x_dtype ||
                   !tn_have_same_bits(pass->x_dtype, pass->read_dtype);
    bool folds = inner->size < NARROW && (pass->staged || along->steps[0] == inner->size);
    int64_t longest = pass->by_rows ? block_room(pass) : COLUMN_CHUNK * (folds ? FOLD : 1);
    pass->chunks = tn_pieces(along->size, longest);
    pass->chunk = along->size;
    if (pass->chunks > 1) {
        pass->chunk = round_up(tn_pieces(along->size, pass->chunks), longest / 16);
        pass->chunks = tn_pieces(along->size, pass->chunk);
    }
}

/* Reads FOLD adjacent narrow rows as one wide row, which fills the vectors. */
static void fold_columns(const tn_reduce_pass *pass, const tn_reduce_block *block) {
    _Alignas(64) char totals[FOLD * NARROW * LARGEST_ITEM], centers[FOLD * NARROW * sizeof(double)];
    int64_t size = tn_itemsize(pass->dtype), bytes = block->width * size;
    int64_t wide = FOLD * block->width, rows = block->rows / FOLD, left = block->rows % FOLD;
    for (int64_t batch = 0; batch < block->batches; batch++) {
        const char *x = (const char *)block->x + batch * block->batch_step * size;
        for (int i = 0; block->center && i < FOLD; i++)
            memcpy(centers + i * bytes,
                   (const char *)block->center + batch * block->center_step * size, (size_t)bytes);
        tn_reduce_block part = {x, rows, wide, wide, totals, .center = centers, .batches = 1};
        pass->kernels->columns(&part);
        part.x = x + rows * wide * size;
        part.rows = 1;
        part.width = left * block->width;
        part.resume = true;
        if (left)
            pass->kernels->columns(&part);
        pass->mergers->columns(&(tn_reduce_block){totals, FOLD, block->width, block->width,
                                                  (char *)block->y + batch * bytes, .batches = 1,
                                                  .resume = block->resume});
    }
}

static void run_block(const tn_reduce_pass *pass, const tn_reduce_block *block) {
    if (pass->by_rows)
        pass->kernels->rows(block);
    else if (block->width < NARROW && block->step == block->width && block->rows >= 4 * FOLD &&
             !pass->indices)
        fold_columns(pass, block);
    else
        pass->kernels->columns(block);
}

/* What is cast to is never wider than what the kernels read, so a tile of it fits. */
static void load_cast_tile(const tn_reduce_pass *pass, char *tile, const tn_strided_block *source) {
    _Alignas(64) char cast[TILE_BYTES];
    bool direct = pass->cast_dtype == pass->x_dtype || pass->cast_dtype == pass->read_dtype;
    tn_load_tile(direct ? tile : cast, direct ? pass->read_dtype : pass->cast_dtype, source);
    if (!direct)
        tn_convert(tile, pass->read_dtype, cast, pass->cast_dtype, source->rows * source->columns);
}

/* A block of rows fits one tile. A block of columns may take several. */
static __attribute__((noinline)) void run_staged(const tn_reduce_pass *pass,
                                                 tn_reduce_block block) {
    _Alignas(64) char tile[TILE_BYTES];
    const tn_line_axis *fastest = pass->by_rows ? &pass->lines.along : &pass->lines.across[0];
    tn_strided_block source = {(char *)block.x, pass->x_dtype, 0,
                               block.step,      block.width,   fastest->steps[0]};
    int64_t height = pass->by_rows ? block.rows : block_room(pass) / block.width & -TILE_ROWS;
    int64_t rows = block.rows;
    block.x = tile;
    block.step = block.width;
    for (;; rows -= height) {
        block.rows = source.rows = tn_least(rows, height);
        load_cast_tile(pass, tile, &source);
        run_block(pass, &block);
        if (rows <= height)
            return;
        source.data += height * source.row_step * tn_itemsize(pass->x_dtype);
        block.first += height;
        block.resume = true;
    }
}

/* Reduces one chunk of `batches` runs of `span` lines, from line number `line` on. */
static void run_lines(const tn_reduce_pass *pass, int64_t line, int64_t span, int64_t batches,
                      int64_t chunk) {
    const tn_lines *lines = &pass->lines;
    int64_t offsets[TN_LINE_OPERANDS] = {0}, size = tn_itemsize(pass->dtype);
    if (line)
        tn_line_offsets(lines, line, offsets);
    int64_t first = chunk * pass->chunk, length = tn_least(lines->along.size - first, pass->chunk);
    int64_t result = chunk * lines->count + line;
    tn_reduce_block block = {
        .x = pass->x + (offsets[0] + first * lines->along.steps[0]) * tn_itemsize(pass->x_dtype),
        .rows = pass->by_rows ? span : length,
        .width = pass->by_rows ? length : span,
        .step = (pass->by_rows ? lines->across[0] : lines->along).steps[0],
        .y = pass->y + result * size,
        .indices = pass->indices ? pass->indices + result : NULL,
        .first = first,
        .center = pass->centers ? pass->centers + offsets[1] * size : NULL,
        .center_step = lines->across[pass->by_rows ? 0 : 1].steps[1],
        .batches = batches,
        .batch_step = lines->across[1].steps[0],
    };
    if (pass->staged)
        run_staged(pass, block);
    else
        run_block(pass, &block);
}

static void run_blocks(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    const blocking *cut = context;
    const tn_reduce_pass *pass = cut->pass;
    int64_t inner = pass->lines.across[0].size, middle = pass->lines.across[1].size;
    int64_t chunk = begin % pass->chunks, rest = begin / pass->chunks;
    int64_t column = rest % cut->spans * cut->span;
    rest /= cut->spans;
    int64_t batch = rest % cut->batches * cut->batch, outer = rest / cut->batches;
    for (int64_t block = begin; block < end; block++) {
        run_lines(pass, (outer * middle + batch) * inner + column,
                  tn_least(inner - column, cut->span), tn_least(middle - batch, cut->batch), chunk);
        if (++chunk < pass->chunks)
            continue;
        chunk = 0;
        if ((column += cut->span) < inner)
            continue;
        column = 0;
        if ((batch += cut->batch) < middle)
            continue;
        batch = 0;
        outer++;
    }
}

static int64_t longest_span(const tn_reduce_pass *pass, int parts) {
    if (pass->by_rows) {
        int64_t rows = block_room(pass) / pass->chunk;
        return rows < FOLD ? rows : rows & -(rows < NARROW ? FOLD : NARROW);
    }
    int64_t inner = pass->lines.across[0].size;
    int64_t span = room_in(pass, pass->staged ? TILE_BYTES / TILE_ROWS : STRIP_BYTES);
    int64_t spans = tn_pieces(inner, span);
    if (pass->chunks * (pass->lines.count / inner) < parts)
        spans = tn_pieces(spans, parts) * parts;
    return round_up(tn_pieces(inner, spans), NARROW);
}

void tn_run_pass(const tn_reduce_pass *pass) {
    const tn_lines *lines = &pass->lines;
    int64_t inner = lines->across[0].size, middle = lines->across[1].size;
    int64_t elements = lines->count * lines->along.size;
    if (lines->rank <= 1 && elements <= block_room(pass) && pass->chunks == 1 && !pass->staged) {
        run_lines(pass, 0, inner, 1, 0);
        return;
    }
    int64_t size = tn_itemsize(pass->read_dtype) + (pass->staged ? tn_itemsize(pass->x_dtype) : 0);
    double element_time = (pass->indices && !pass->by_rows ? 0.025 : 0.012) * (double)size;
    double time = (double)elements * element_time + (pass->by_rows ? (double)lines->count : 0);
    blocking cut = {pass, longest_span(pass, tn_parts(elements, time)), .batch = 1};
    if (!pass->by_rows && !pass->staged && cut.span >= inner)
        cut.batch = tn_pieces(block_room(pass), pass->chunk * inner);
    cut.spans = tn_pieces(inner, cut.span);
    cut.batches = tn_pieces(middle, cut.batch);
    int64_t blocks = pass->chunks * cut.spans * cut.batches * (lines->count / (inner * middle));
    tn_parallel(tn_parts(blocks, time), blocks, run_blocks, &cut);
}
