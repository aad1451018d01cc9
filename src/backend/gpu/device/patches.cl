/* An f32 convolution as a tiled product, whose first factor is never written out: see patches.c.
 *
 * The matrix of patches has a row for each window, and a column for each tap and channel. It, or
 * with BY_WINDOWS its transpose, is multiplied by the row-major matrix `b`. The threads of a group
 * form DOWN rows of ACROSS, and each keeps ROWS by 8 sums. */
#define WIDE 0
#include "walk.cl"

#define STEP 16 /* of the depth, in one stage */
#define ACROSS (TILE_COLUMNS / 8)
#define TILE_ROWS (DOWN * ROWS)
#define GROUP_SIZE (DOWN * ACROSS)
#define PATCH (TAPS_Y * TAPS_X * CHANNELS)
#define WIDTH (CHANNELS % 4 ? 1 : 4) /* of a load from the image */

/* The patches' stage has a line for each window. Padding spreads lines over the banks. */
#if BY_WINDOWS
#define LINES STEP
#define LINE TILE_ROWS
#define PITCH TILE_ROWS
#else
#define LINES TILE_ROWS
#define LINE STEP
#define PITCH (STEP + 4)
#endif

typedef struct ALIGNED(16) {
    f32 at[4];
} quad;

typedef struct {
    divisor windows_y, windows_x;
    i32 height, width, windows, share;
} patches_job;

/* Starts copying `count` floats, or zeros. */
#if CUDA && __CUDA_ARCH__ >= 800
#define FETCH(to, from, count, wanted)                                                            \
    asm volatile(                                                                                 \
        "cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"((u32)__cvta_generic_to_shared(to)), \
        "l"(from), "n"(4 * (count)), "r"((wanted) ? 4 * (count) : 0)                              \
        : "memory")
#define AWAIT_FETCHES() asm volatile("cp.async.wait_all;" ::: "memory")
#else
#define FETCH(to, from, count, wanted) \
    UNROLL for (int e = 0; e < (count); e++)(to)[e] = (wanted) ? (from)[e] : 0
#define AWAIT_FETCHES()
#endif

INLINE void fetch_patches(LOCAL f32 *stage, GLOBAL const f32 *image, patches_job job, int thread,
                          int first_window, int end_window, int first_column) {
    const int loads = LINE / WIDTH, lines_at_once = GROUP_SIZE / loads;
    int place = thread % loads * WIDTH;
    u32 column = first_column + place, tap = column / CHANNELS;
    int dy = (int)(tap / TAPS_X) * DILATION_Y - PADDING_Y;
    int dx = (int)(tap % TAPS_X) * DILATION_X - PADDING_X;
    _Pragma("unroll 8") for (int i = 0; i < LINES / lines_at_once; i++) {
        int line = thread / loads + i * lines_at_once;
        u32 window = first_window + line, row = divided(window, job.windows_x);
        u32 item = divided(row, job.windows_y);
        u32 y = (row - item * (u32)job.windows_y.size) * STRIDE_Y + dy;
        u32 x = (window - row * (u32)job.windows_x.size) * STRIDE_X + dx;
        bool wanted = (window < (u32)end_window) & (column < PATCH) & (y < (u32)job.height) &
                      (x < (u32)job.width);
        u32 offset = ((item * job.height + y) * job.width + x) * CHANNELS + column % CHANNELS;
        FETCH(stage + line * PITCH + place, image + (wanted ? offset : 0), WIDTH, wanted);
    }
}

INLINE void fetch_b(LOCAL f32 *stage, GLOBAL const f32 *b, int thread, int first_row, int end_row,
                    int first_column) {
    const int loads = TILE_COLUMNS / 4, rows_at_once = GROUP_SIZE / loads;
    int place = thread % loads * 4, column = first_column + place;
    UNROLL for (int i = 0; i < STEP; i += rows_at_once) {
        int row = thread / loads + i;
        bool wanted = (first_row + row < end_row) & (column < COLUMNS);
        u32 offset = (u32)(first_row + row) * COLUMNS + column;
        if (STEP % rows_at_once == 0 || row < STEP)
            FETCH(stage + row * TILE_COLUMNS + place, b + (wanted ? offset : 0), 4, wanted);
    }
}

/* A thread's row `i` in the tile. Neighbouring threads read neighbouring words either way. */
INLINE int row_of(int down, int i) {
    return BY_WINDOWS && ROWS > 1 ? i / 4 * (TILE_ROWS / 2) + down * 4 + i % 4 : i * DOWN + down;
}

INLINE void multiply(f32 sums[ROWS][8], LOCAL const f32 *a, LOCAL const f32 *b, int down,
                     int across) {
    UNROLL for (int first = 0; first < STEP; first += 4) {
        quad factors[ROWS];
#if !BY_WINDOWS
        UNROLL for (int i = 0; i < ROWS; i++) {
            factors[i] = *(LOCAL const quad *)(a + row_of(down, i) * PITCH + first);
        }
#endif
        UNROLL for (int k = 0; k < 4; k++) {
#if BY_WINDOWS && ROWS == 1
            factors[0].at[k] = a[(first + k) * PITCH + down];
#elif BY_WINDOWS
            UNROLL for (int i = 0; i < ROWS; i += 4) {
                quad four = *(LOCAL const quad *)(a + (first + k) * PITCH + row_of(down, i));
                UNROLL for (int j = 0; j < 4; j++) factors[i + j].at[k] = four.at[j];
            }
#endif
            LOCAL const quad *row = (LOCAL const quad *)(b + (first + k) * TILE_COLUMNS);
            quad halves[2] = {row[across], row[ACROSS + across]};
            UNROLL for (int i = 0; i < ROWS; i++) {
                UNROLL for (int j = 0; j < 8; j++) {
                    sums[i][j] = fma(factors[i].at[k], halves[j / 4].at[j % 4], sums[i][j]);
                }
            }
        }
    }
}

BOUNDED_KERNEL(GROUP_SIZE, GROUPS_PER_UNIT)
patches(BUFFER(image), BUFFER(b), BUFFER(bias), BUFFER(c), VALUES(patches_job, job)) {
    SHARED quad a_stages[2][LINES * PITCH / 4], b_stages[2][STEP * TILE_COLUMNS / 4];
    const int column_tiles = (COLUMNS + TILE_COLUMNS - 1) / TILE_COLUMNS;
    int thread = THREAD, down = thread / ACROSS, across = thread % ACROSS;
    int top = GROUP_X / column_tiles * TILE_ROWS, left = GROUP_X % column_tiles * TILE_COLUMNS;
    int begin = BY_WINDOWS ? GROUP_Y * job.share : 0;
    int end = BY_WINDOWS ? LESSER(begin + job.share, job.windows) : PATCH;
    f32 sums[ROWS][8] = {{0}};

    /* Each round fetches one stage while it multiplies the one before. */
    int at = begin, stage = 0;
    do {
        if (at < end) {
            fetch_patches((LOCAL f32 *)a_stages[stage], (GLOBAL const f32 *)ADDRESS(image), job,
                          thread, BY_WINDOWS ? at : top, BY_WINDOWS ? end : job.windows,
                          BY_WINDOWS ? top : at);
            fetch_b((LOCAL f32 *)b_stages[stage], (GLOBAL const f32 *)ADDRESS(b), thread, at, end,
                    left);
        }
        stage ^= 1;
        if (at > begin)
            multiply(sums, (LOCAL f32 *)a_stages[stage], (LOCAL f32 *)b_stages[stage], down,
                     across);
        AWAIT_FETCHES();
        BARRIER();
    } while ((at += STEP) < end + STEP);

    int rows = BY_WINDOWS ? PATCH : job.windows;
    GLOBAL f32 *c = (GLOBAL f32 *)ADDRESS(c) + (i64)GROUP_Y * PATCH * COLUMNS;
    UNROLL for (int part = 0; part < 2; part++) {
        int column = left + (part * ACROSS + across) * 4;
        quad bias = {{0}};
        if (HAS_BIAS && column < COLUMNS)
            bias = ((GLOBAL const quad *)ADDRESS(bias))[column / 4];
        UNROLL for (int i = 0; i < ROWS; i++) {
            int row = top + row_of(down, i);
            quad result;
            UNROLL for (int j = 0; j < 4; j++) result.at[j] = sums[i][part * 4 + j] + bias.at[j];
            if (row < rows && column < COLUMNS)
                *(GLOBAL quad *)(c + (u32)row * COLUMNS + column) = result;
        }
    }
}
