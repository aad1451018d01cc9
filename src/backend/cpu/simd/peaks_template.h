/* The kernel of peaks.h for one element type: see element.h. Each lane keeps the largest value that
 * it has met, and its place. The lanes are channels, or with one channel the pixels of a row. */
#ifndef TN_BACKEND_CPU_SIMD_PEAKS_TEMPLATE_H
#define TN_BACKEND_CPU_SIMD_PEAKS_TEMPLATE_H

#include "backend/cpu/peaks.h"
#include "backend/cpu/simd/element.h"

#include <math.h>

static const I highest = T_BYTES == 4 ? INT32_MAX : (I)INT64_MAX;

typedef struct {
    VI keys, places;
} peaks;

/* Integers in the order of the values, with both zeros alike and every NaN highest. */
INLINE VI keys_of(V values) {
    VI bits = (VI)(values + 0);
    VI keys = bits ^ ((bits >> (8 * T_BYTES - 1)) & highest);
    return OF_I(select)(values >= (T)-INFINITY, keys, OF_I(splat)(highest));
}

/* Only the lanes of `valid` count. */
INLINE void meet(peaks *best, V values, VI places, VI valid) {
    VI keys = keys_of(values), higher = (keys > best->keys) & valid;
    *best =
        (peaks){OF_I(select)(higher, keys, best->keys), OF_I(select)(higher, places, best->places)};
}

INLINE peaks no_peaks(void) {
    return (peaks){OF_I(splat)(-highest), {0}};
}

/* The largest lane, in every lane. */
INLINE VI largest_lane(VI v) {
    UNROLLED for (int step = 1; step < W; step *= 2) {
        VI other = OF_I(shuffle)(v, v, OF_I(numbers)() ^ step);
        v = OF_I(select)(other > v, other, v);
    }
    return v;
}

INLINE void meet_run(peaks *best, const T *image, int64_t start, int64_t end) {
    const VI lanes = OF_I(numbers)();
    for (; start + W < end; start += W)
        meet(best, load(image + start), lanes + (I)start, lanes >= 0);
    VI valid = lanes < (I)(end - start);
    meet(best, load_first(image + start, end - start), (lanes & valid) + (I)start, valid);
}

static int64_t peak_of_pixels(const tn_peak_row *r, tn_bounds columns) {
    peaks best = no_peaks();
    /* Whole rows are one run. */
    int64_t joined = columns.end - columns.start == r->width ? r->rows.end - r->rows.start : 1;
    for (int64_t plane = r->planes.start; plane < r->planes.end; plane++)
        for (int64_t row = r->rows.start; row < r->rows.end; row += joined) {
            int64_t first = (plane * r->height + row) * r->width;
            meet_run(&best, r->image, first + columns.start,
                     first + (joined - 1) * r->width + columns.end);
        }
    VI wins = best.keys == largest_lane(best.keys);
    return -largest_lane(OF_I(select)(wins, -best.places, OF_I(splat)(-highest)))[0];
}

static void peaks_of_channels(const tn_peak_row *r, tn_bounds columns, int64_t channel,
                              int64_t *places) {
    const T *image = (const T *)r->image + channel;
    int64_t count = tn_least(r->wanted - channel, W);
    peaks best = no_peaks();
    for (int64_t plane = r->planes.start; plane < r->planes.end; plane++)
        for (int64_t row = r->rows.start; row < r->rows.end; row++) {
            int64_t first = (plane * r->height + row) * r->width;
            for (int64_t i = first + columns.start; i < first + columns.end; i++)
                meet(&best, load_first(image + i * r->channels, count), OF_I(splat)((I)i),
                     OF_I(splat)(-1));
        }
    for (int64_t lane = 0; lane < count; lane++)
        places[channel + lane] = best.places[lane];
}

static void find(const tn_peak_row *r) {
    for (int64_t i = 0; i < r->count; i++) {
        if (r->channels == 1)
            r->places[i] = peak_of_pixels(r, r->columns[i]);
        for (int64_t channel = 0; r->channels > 1 && channel < r->wanted; channel += W)
            peaks_of_channels(r, r->columns[i], channel, r->places + i * r->channels);
    }
}

const tn_peak_kernels TN_SIMD(OF_T(tn_peaks)) = {find};

#endif
