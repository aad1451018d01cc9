/* POOL, with a thread for each place of the result in a few IMAGES. Towards x, it collects from the
 * windows that it is in. */
#include "number.cl"

/* One axis of the windows. */
typedef struct {
    sindex taps, stride, dilation, padding, pixels, windows, margin;
} sliding;

#define SLIDING(axis, NAME)                                                                 \
    {                                                                                       \
        (sindex) TAPS_##NAME, (sindex)STRIDE_##NAME, (sindex)DILATION_##NAME,               \
            (sindex)job->axis.padding, (sindex)job->axis.pixels, (sindex)job->axis.windows, \
            (sindex)job->axis.margin                                                        \
    }

/* An operand's element, from the start of its channel. */
#define AT(operand, row, column) \
    ((row) * (sindex)job->down.steps[operand] + (column) * (sindex)job->across.steps[operand])

#define IN_IMAGE(first, operand, i) ((first) + (i)*job->image_steps[operand])

INLINE sindex pixel_of(sliding s, sindex window, sindex tap) {
    return window * s.stride - s.padding + tap * s.dilation;
}

INLINE bool has_pixel(sliding s, sindex pixel) {
    return (uindex)pixel < (uindex)s.pixels;
}

/* One axis's factor of a mean's divisor. Means have no dilation. */
INLINE number counted_taps(sliding s, sindex window) {
    sindex start = pixel_of(s, window, 0);
    return (number)(LESSER(start + s.taps, s.pixels + s.margin) - GREATER(start, -s.margin));
}

/* The most windows that span one pixel. */
INLINE sindex overlap(sliding s) {
    return (s.taps - 1) * s.dilation / s.stride + 1;
}

/* Sets window `n` of those that may span a pixel. Gives its tap on the pixel, or -1. */
INLINE sindex tap_on(sliding s, sindex pixel, sindex n, sindex *window) {
    *window = (sindex)((uindex)(pixel + s.padding) / (uindex)s.stride) - (overlap(s) - 1 - n);
    uindex distance = (uindex)(pixel - pixel_of(s, *window, 0)),
           tap = distance / (uindex)s.dilation;
    bool meets = (uindex)*window < (uindex)s.windows && tap < (uindex)s.taps &&
                 tap * (uindex)s.dilation == distance;
    return meets ? (sindex)tap : -1;
}

INLINE u64 lowest_bits(int dtype) {
    return is_float(dtype)    ? top_bit(dtype) | infinity_bits(dtype)
           : is_signed(dtype) ? top_bit(dtype)
                              : 0;
}

/* Gives the bits of the window's largest value, and sets its first tap. */
INLINE u64 largest(const pool_job *job, sliding down, sliding across, GLOBAL const char *x,
                   sindex row, sindex column, sindex *chosen) {
    u64 best = lowest_bits(DTYPE), best_order = 0;
    *chosen = -1;
    for (sindex i = 0; i < down.taps; i++) {
        for (sindex j = 0; j < across.taps; j++) {
            sindex r = pixel_of(down, row, i), c = pixel_of(across, column, j);
            bool inside = has_pixel(down, r) && has_pixel(across, c);
            u64 bits = inside ? load_bits(x + AT(POOL_X, r, c), size_of(DTYPE)) : 0;
            u64 order = order_of(bits, DTYPE);
            if (inside && (*chosen < 0 || order > best_order))
                best = bits, best_order = order, *chosen = i * across.taps + j;
        }
    }
    return best;
}

INLINE number value_at_tap(const pool_job *job, sliding down, sliding across, GLOBAL const char *x,
                           sindex row, sindex column, sindex i, sindex j) {
    sindex r = pixel_of(down, row, i), c = pixel_of(across, column, j);
    return has_pixel(down, r) && has_pixel(across, c) ? load_number(x + AT(POOL_X, r, c), DTYPE)
                                                      : 0;
}

/* Summing each row apart keeps large windows accurate. */
INLINE number mean(const pool_job *job, sliding down, sliding across, GLOBAL const char *x,
                   sindex row, sindex column) {
    number sum = 0;
    for (sindex i = 0; i < down.taps; i++) {
        number part = 0;
        for (sindex j = 0; j < across.taps; j++)
            part += value_at_tap(job, down, across, x, row, column, i, j);
        sum += part;
    }
    return sum / (counted_taps(down, row) * counted_taps(across, column));
}

INLINE number collected(const pool_job *job, sliding down, sliding across, GLOBAL const char *y,
                        GLOBAL const char *taps, sindex row, sindex column) {
    number sum = 0;
    for (sindex m = 0, r, c; m < overlap(down); m++) {
        for (sindex n = 0; n < overlap(across); n++) {
            sindex i = tap_on(down, row, m, &r), j = tap_on(across, column, n, &c);
            bool meets = i >= 0 && j >= 0;
            number value = meets ? load_number(y + AT(POOL_Y, r, c), DTYPE) : 0;
            if (TAP_SIZE) {
                sindex tap = meets ? (sindex)load_bits(taps + AT(POOL_TAPS, r, c), TAP_SIZE) : 0;
                sum += tap == i * across.taps + j ? value : 0;
            } else if (meets) {
                sum += value / (counted_taps(down, r) * counted_taps(across, c));
            }
        }
    }
    return sum;
}

GENERIC_KERNEL pool(BUFFER(x), BUFFER(y), BUFFER(taps), VALUES(pool_job, given)) {
    AWAIT_EARLIER_KERNELS();
    const pool_job *job = &given;
    if (GRID_THREAD >= job->count)
        return;
    sliding down = SLIDING(down, DOWN), across = SLIDING(across, ACROSS);
    sindex at[OPERANDS];
    WALK(0, GRID_THREAD, at);
    sindex row = at[POOL_ROW], column = at[POOL_COLUMN];
    GLOBAL char *x = ADDRESS(x) + at[POOL_X], *y = ADDRESS(y) + at[POOL_Y];
    GLOBAL char *taps = ADDRESS(taps) + at[POOL_TAPS];
    /* All the loads come before the stores, so that they overlap and share their arithmetic. */
    u64 bits[MOST_POOL_IMAGES];
    number values[MOST_POOL_IMAGES];
    sindex chosen[MOST_POOL_IMAGES];
    EACH(i, IMAGES) {
        GLOBAL const char *own_x = IN_IMAGE(x, POOL_X, i), *own_taps = IN_IMAGE(taps, POOL_TAPS, i);
        if (MAKES_X) {
            values[i] = collected(job, down, across, IN_IMAGE(y, POOL_Y, i), own_taps, row, column);
        } else if (MAKES_TAPS) {
            bits[i] = largest(job, down, across, own_x, row, column, &chosen[i]);
        } else if (TAP_SIZE) {
            sindex tap = (sindex)load_bits(own_taps + AT(POOL_TAPS, row, column), TAP_SIZE);
            values[i] = value_at_tap(job, down, across, own_x, row, column, tap / across.taps,
                                     tap % across.taps);
        } else {
            values[i] = mean(job, down, across, own_x, row, column);
        }
    }
    int made = MAKES_X ? POOL_X : POOL_Y;
    EACH(i, IMAGES) {
        GLOBAL char *result = IN_IMAGE(MAKES_X ? x : y, made, i) + AT(made, row, column);
        if (!MAKES_TAPS) {
            store_number(result, DTYPE, values[i]);
            continue;
        }
        store_bits(result, size_of(DTYPE), bits[i]);
        store_bits(IN_IMAGE(taps, POOL_TAPS, i) + AT(POOL_TAPS, row, column), TAP_SIZE,
                   GREATER(chosen[i], 0));
    }
}
