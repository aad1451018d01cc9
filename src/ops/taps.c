#include "ops/taps.h"

#include "kernel/conv.h"

#include <math.h>

/* How many old entries lie within the filter's reach on each side. */
static double reach(const tn_resizing *r) {
    return (r->mode == TN_RESIZE_CUBIC ? 2 : 1) * (r->antialias ? fmax(r->ratio, 1) : 1);
}

int64_t tn_count_taps(const tn_resizing *r) {
    if (r->mode == TN_RESIZE_LINEAR || r->mode == TN_RESIZE_CUBIC)
        return (int64_t)fmin(2 * ceil(reach(r)), (double)r->from + 4);
    if (r->mode != TN_RESIZE_AREA || r->to == 0)
        return 1;
    /* The longest window has a part of an entry at neither end, at one, or at both. */
    int64_t whole = r->from / r->to, rest = r->from % r->to;
    return whole + (rest == 0 ? 0 : r->to % rest == 0 ? 1 : 2);
}

/* The triangle, or Keys's cubic with the parameter that PyTorch takes in each case. */
static double filter(const tn_resizing *r, double distance) {
    double x = fabs(distance), a = r->antialias ? -0.5 : -0.75;
    if (r->mode == TN_RESIZE_LINEAR)
        return fmax(1 - x, 0);
    return x < 1   ? ((a + 2) * x - (a + 3)) * x * x + 1
           : x < 2 ? (((x - 5) * x + 8) * x - 4) * a
                   : 0;
}

static void set_tap(const tn_resizing *r, tn_taps *t, int64_t i, int64_t tap, int64_t index,
                    double weight) {
    t->indices[tap * t->length + i] = index < 0 ? 0 : tn_least(index, r->from - 1);
    t->weights[tap * t->length + i] = weight;
}

/* Past the edge the last entry repeats. Against aliasing, the filter is cut off there instead. */
static void set_filtered(const tn_resizing *r, tn_taps *t, int64_t i) {
    double place = r->align_corners && !r->antialias ? (double)i * r->ratio
                                                     : ((double)i + 0.5) * r->ratio - 0.5;
    double stretch = r->antialias ? fmax(r->ratio, 1) : 1, total = 0;
    double first = floor(place - reach(r)) + 1;
    for (int64_t tap = 0; tap < t->taps; tap++) {
        int64_t index = (int64_t)(r->antialias ? fmax(first, 0) : first) + tap;
        bool counts = !r->antialias || index < r->from;
        double weight = counts ? filter(r, ((double)index - place) / stretch) : 0;
        set_tap(r, t, i, tap, index, weight);
        total += weight;
    }
    for (int64_t tap = 0; r->antialias && total != 0 && tap < t->taps; tap++)
        t->weights[tap * t->length + i] /= total;
}

static void set_entry(const tn_resizing *r, tn_taps *t, int64_t i) {
    if (r->mode == TN_RESIZE_AREA) {
        int64_t start = tn_adaptive_start(i, r->from, r->to),
                count = tn_adaptive_end(i, r->from, r->to) - start;
        for (int64_t tap = 0; tap < t->taps; tap++)
            set_tap(r, t, i, tap, start + tn_least(tap, count - 1),
                    tap < count ? 1 / (double)count : 0);
    } else if (r->mode == TN_RESIZE_NEAREST || r->mode == TN_RESIZE_NEAREST_EXACT) {
        /* PyTorch works in f32, which decides the places that fall on a border. */
        double place = (double)i + (r->mode == TN_RESIZE_NEAREST_EXACT ? 0.5 : 0);
        bool small = r->from < 1 << 22 && r->to < 1 << 22;
        set_tap(r, t, i, 0, (int64_t)(small ? (float)place * (float)r->ratio : place * r->ratio),
                1);
    } else {
        set_filtered(r, t, i);
    }
}

tn_status tn_make_taps(const char *op, const tn_resizing *r, tn_taps *t) {
    int64_t count;
    TN_TRY(tn_check_shape(op, TN_SHAPE(r->to), TN_I64, &count));
    *t = (tn_taps){.taps = tn_count_taps(r), .length = r->to};
    TN_TRY(tn_check_shape(op, TN_SHAPE(t->taps, t->length), TN_C128, &count));
    if (!(t->indices = tn_scope_alloc((size_t)count, sizeof(int64_t) + sizeof(double))))
        return TN_ERROR_OUT_OF_MEMORY;
    t->weights = (double *)(t->indices + count);
    for (int64_t i = 0; i < t->length; i++)
        set_entry(r, t, i);
    return TN_OK;
}

static tn_tensor *upload(const tn_taps *t, const void *values, tn_dtype stored, tn_dtype dtype,
                         tn_device device) {
    tn_tensor *host = tn_from_data(values, (size_t)(t->taps * t->length) * sizeof(int64_t),
                                   TN_SHAPE(t->taps, t->length), stored);
    return tn_to(tn_astype(host, dtype), device);
}

tn_tensor *tn_tap_indices(const tn_taps *t, const tn_tensor *x) {
    return upload(t, t->indices, TN_I64, TN_I64, tn_device_of(x));
}

tn_tensor *tn_tap_weights(const tn_taps *t, const tn_tensor *x) {
    return upload(t, t->weights, TN_F64, tn_compute_dtype(x->dtype), tn_device_of(x));
}
