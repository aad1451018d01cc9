/* An f32 product with few tiles and a long summed axis, which is cut into slices so that every unit
 * has work. Each thread group writes its slice's sum for one tile; a later command adds them up.
 *
 * A thread has 8 by 8 sums. The two halves of a group take half of each STEP of the summed axis. */

#define GROUP_THREADS 256
#define HALF (GROUP_THREADS / 2)
#define STEP 16
#define A_PITCH (A_TILE + 4)
#define B_PITCH (B_TILE + 4)
#define PANELS (STEP * (A_PITCH + B_PITCH))
#define LOADS(X) (X##_TILE * STEP / GROUP_THREADS / X##_WIDTH)

typedef struct ALIGNED(16) {
    f32 at[4];
} four;

/* Where a thread's load i, of X_WIDTH adjacent elements, starts in a panel of the factor X. */
#define LANES(X) ((X##_ALONG == 1 ? STEP : X##_TILE) / X##_WIDTH)
#define MINOR(X) (thread % LANES(X) * X##_WIDTH)
#define MAJOR(X, i) (thread / LANES(X) + (i) * (GROUP_THREADS / LANES(X)))
#define ENTRY(X, i) (X##_ALONG == 1 ? MAJOR(X, i) : MINOR(X))
#define DEPTH_IN(X, i) (X##_ALONG == 1 ? MINOR(X) : MAJOR(X, i))

#define FETCH(X, values, factor, first, depth)                                                   \
    UNROLL for (int i = 0; i < LOADS(X); i++) {                                                  \
        const int last = X##_SIZE - (X##_ALONG == 1 ? 1 : X##_WIDTH), own = first + ENTRY(X, i); \
        const int entry = X##_SIZE % X##_TILE ? LESSER(own, last) : own;                         \
        GLOBAL const f32 *line = factor + entry * X##_ACROSS + DEPTH_IN(X, i) * X##_ALONG;       \
        const four zeros = {{0}};                                                                \
        if (DEPTH % STEP && (depth) + DEPTH_IN(X, i) >= DEPTH)                                   \
            values[i] = zeros;                                                                   \
        else if (X##_WIDTH == 4)                                                                 \
            values[i] = *(GLOBAL const four *)(line + (depth)*X##_ALONG);                        \
        else                                                                                     \
            values[i].at[0] = line[(depth)*X##_ALONG];                                           \
    }

#define PUT(X, values, panel)                                                  \
    UNROLL for (int i = 0; i < LOADS(X); i++) {                                \
        LOCAL f32 *place = (panel) + DEPTH_IN(X, i) * X##_PITCH + ENTRY(X, i); \
        if (X##_WIDTH == 4 && X##_ALONG != 1)                                  \
            *(LOCAL four *)place = values[i];                                  \
        else                                                                   \
            UNROLL for (int v = 0; v < X##_WIDTH; v++) {                       \
                place[v * X##_PITCH] = values[i].at[v];                        \
            }                                                                  \
    }

/* Fills the panels at `side` from the registers, and starts to load the step at `depth` into them.
 */
#define ADVANCE(side, depth)                                      \
    {                                                             \
        const int ahead = LESSER(depth, (end - 1) / STEP * STEP); \
        PUT(A, next_a, room + (side))                             \
        PUT(B, next_b, room + (side) + STEP * A_PITCH)            \
        FETCH(A, next_a, a, top, ahead)                           \
        FETCH(B, next_b, b, left, ahead)                          \
    }

#define EIGHT(X, lines, k)                                              \
    {                                                                   \
        *(LOCAL const four *)(lines + k * X##_PITCH),                   \
            *(LOCAL const four *)(lines + k * X##_PITCH + X##_TILE / 2) \
    }

#define MULTIPLY(first, end)                                                          \
    UNROLL for (int k = first; k < end; k++) {                                        \
        const four x[2] = EIGHT(A, lines_a, k), y[2] = EIGHT(B, lines_b, k);          \
        UNROLL for (int i = 0; i < 8; i++) {                                          \
            UNROLL for (int j = 0; j < 8; j++) {                                      \
                sums[i][j] = fma(x[i / 4].at[i % 4], y[j / 4].at[j % 4], sums[i][j]); \
            }                                                                         \
        }                                                                             \
    }

#define DEPOSIT(adds)                                                                         \
    UNROLL for (int i = 0; i < 16; i++) {                                                     \
        const int y = row + i / 8 * A_TILE / 2 + i / 2 % 4, x = column + i % 2 * B_TILE / 2;  \
        LOCAL four *place = (LOCAL four *)(room + y * B_TILE + x);                            \
        four total = *place;                                                                  \
        UNROLL for (int v = 0; v < 4; v++) {                                                  \
            total.at[v] =                                                                     \
                adds ? total.at[v] + sums[i / 2][i % 2 * 4 + v] : sums[i / 2][i % 2 * 4 + v]; \
        }                                                                                     \
        *place = total;                                                                       \
    }

BOUNDED_KERNEL(GROUP_THREADS, 1) slices(BUFFER(a), BUFFER(b), BUFFER(bias), BUFFER(sums)) {
    SHARED f32 room[GREATER(2 * PANELS, A_TILE * B_TILE)] ALIGNED(16);
    GLOBAL const f32 *a = (GLOBAL const f32 *)ADDRESS(a), *b = (GLOBAL const f32 *)ADDRESS(b);
    GLOBAL const f32 *bias = (GLOBAL const f32 *)ADDRESS(bias);
    const int thread = THREAD & (GROUP_THREADS - 1), upper = thread / HALF;
    /* A warp is 4 by 8 threads, in squares of four: shared memory serves such pairs at once. */
    const int column = (thread % 2 + thread / 4 % 4 * 2 + thread / 32 % (B_TILE / 64) * 8) * 4;
    const int row = (thread / 2 % 2 + thread / 16 % 2 * 2 + thread % HALF / (B_TILE / 2) * 4) * 4;
    const int top = GROUP_Y * A_TILE, left = GROUP_X * B_TILE;
    int depth = GROUP_Z * SHARE;
    const int end = LESSER(depth + SHARE, DEPTH);

    four next_a[LOADS(A)], next_b[LOADS(B)];
    f32 sums[8][8];
    UNROLL for (int i = 0; i < 64; i++) {
        const int y = LESSER(top + row + i / 32 * A_TILE / 2 + i / 8 % 4, A_SIZE - 1);
        const int x = LESSER(left + column + i % 8 / 4 * B_TILE / 2 + i % 4, B_SIZE - 1);
        sums[i / 8][i % 8] =
            HAS_BIAS && GROUP_Z == 0 && !upper ? bias[y * BIAS_ROW + x * BIAS_COLUMN] : 0;
    }
    FETCH(A, next_a, a, top, depth)
    FETCH(B, next_b, b, left, depth)
    ADVANCE(0, depth + STEP)
    BARRIER();
    int side = 0;
    do {
        LOCAL const f32 *lines_a = room + side + upper * STEP / 2 * A_PITCH + row;
        LOCAL const f32 *lines_b =
            room + side + STEP * A_PITCH + upper * STEP / 2 * B_PITCH + column;
        side = PANELS - side;
        depth += STEP;
        MULTIPLY(0, STEP / 4)
        /* Amid the arithmetic, which hides it, and with a barrier before its loads are used: the
         * compiler would otherwise put them off until then. */
        ADVANCE(side, depth + STEP)
        MULTIPLY(STEP / 4, STEP / 2)
        BARRIER();
    } while (depth < end);

    /* The halves add their sums in shared memory, from where whole rows go out. */
    if (upper)
        DEPOSIT(false)
    BARRIER();
    if (!upper)
        DEPOSIT(true)
    BARRIER();
    GLOBAL f32 *slice = (GLOBAL f32 *)ADDRESS(sums) + (i64)GROUP_Z * SLICE_STRIDE;
    const int width = B_SIZE % 4 ? 1 : 4;
    UNROLL for (int turn = 0; turn < A_TILE * B_TILE / GROUP_THREADS / width; turn++) {
        const int at = (turn * GROUP_THREADS + thread) * width;
        const int y = top + at / B_TILE, x = left + at % B_TILE;
        if (y < A_SIZE && x < B_SIZE && width == 4)
            *(GLOBAL four *)(slice + y * B_SIZE + x) = *(LOCAL four *)(room + at);
        else if (y < A_SIZE && x < B_SIZE)
            slice[y * B_SIZE + x] = room[at];
    }
}
