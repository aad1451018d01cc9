/* The kernels of pool.h for one element type: see element.h. The includer also defines LOWEST, the
 * maximum of nothing, and for an integer type MAX_ONLY. */
#ifndef TN_BACKEND_CPU_SIMD_POOL_TEMPLATE_H
#define TN_BACKEND_CPU_SIMD_POOL_TEMPLATE_H

#include "backend/cpu/pool.h"
#include "backend/cpu/simd/element.h"
#include "backend/cpu/simd/masks.h"

#define UNROLLED_3 _Pragma("GCC unroll 3")

/* One window, in `count` channels. */
typedef struct {
    T *x, *y;
    int64_t place; /* of y, and so of its taps */
    int64_t rows, columns, count;
} window;

INLINE VI load_taps(const tn_pool_span *s, window w) {
    if (s->wide_taps) {
        VI taps = {0};
        for (int64_t i = 0; i < w.count; i++)
            taps[i] = ((const int32_t *)s->taps)[w.place + i];
        return taps;
    }
    vi8 bytes = {0};
    if (__builtin_constant_p(w.count) && VECTOR_BYTES < 64) {
        uint64_t word = 0;
        memcpy(&word, s->taps + w.place, (size_t)w.count);
        bytes = (vi8)(vu64){word};
    } else {
        bytes = load_part_i8(s->taps + w.place, w.count);
    }
    return (VI)widen_bytes(bytes, T_BYTES) & 0xff;
}

INLINE void store_taps(const tn_pool_span *s, window w, VI chosen) {
    vi8 bytes = narrow_mask((vi8)chosen, T_BYTES);
    if (s->wide_taps) {
        for (int64_t i = 0; i < w.count; i++)
            ((int32_t *)s->taps)[w.place + i] = (int32_t)chosen[i];
    } else if (__builtin_constant_p(w.count)) {
        memcpy(s->taps + w.place, &bytes, (size_t)w.count);
    } else {
        store_part_i8(s->taps + w.place, bytes, w.count);
    }
}

INLINE T *tap_address(const tn_pool_span *s, window w, int64_t i, int64_t j) {
    return w.x + i * s->row_step + j * s->column_step;
}

INLINE VI tap_number(const tn_pool_span *s, int64_t i, int64_t j) {
    return (VI){0} + (I)(s->first_tap + i * s->taps_across + j);
}

INLINE void take_max(const tn_pool_span *s, window w) {
    V best = splat(LOWEST);
    VI chosen = tap_number(s, 0, 0);
    UNROLLED_3 for (int64_t i = 0; i < w.rows; i++) {
        UNROLLED_3 for (int64_t j = 0; j < w.columns; j++) {
            V v = load_first(tap_address(s, w, i, j), w.count);
            VI is_nan = ~(best >= splat(LOWEST)), stays = (v <= best) | is_nan;
            best = (V)((stays & (VI)best) | (~stays & (VI)v));
            chosen = (stays & chosen) | (~stays & tap_number(s, i, j));
        }
    }
    store_first(w.y, best, w.count);
    store_taps(s, w, chosen);
}

/* For TN_POOL_PICK or TN_POOL_MEAN. Summing each row apart keeps large windows accurate. */
INLINE void gather(tn_pool_mode mode, const tn_pool_span *s, window w) {
    VI chosen = mode == TN_POOL_PICK ? load_taps(s, w) : (VI){0};
    V sum = {0};
    UNROLLED_3 for (int64_t i = 0; i < w.rows; i++) {
        V row = {0};
        UNROLLED_3 for (int64_t j = 0; j < w.columns; j++) {
            V v = load_first(tap_address(s, w, i, j), w.count);
            row += mode == TN_POOL_PICK ? (V)((chosen == tap_number(s, i, j)) & (VI)v) : v;
        }
        sum += row;
    }
    store_first(w.y, mode == TN_POOL_PICK ? sum : sum / (T)s->divisor, w.count);
}

/* For TN_POOL_PLACE or TN_POOL_SHARE. */
INLINE void scatter(tn_pool_mode mode, const tn_pool_span *s, window w) {
    VI chosen = mode == TN_POOL_PLACE ? load_taps(s, w) : (VI){0};
    V y = load_first(w.y, w.count);
    if (mode == TN_POOL_SHARE)
        y /= (T)s->divisor;
    UNROLLED_3 for (int64_t i = 0; i < w.rows; i++) {
        UNROLLED_3 for (int64_t j = 0; j < w.columns; j++) {
            T *x = tap_address(s, w, i, j);
            V v = mode == TN_POOL_PLACE ? (V)((chosen == tap_number(s, i, j)) & (VI)y) : y;
            store_first(x, s->overlap ? v + load_first(x, w.count) : v, w.count);
        }
    }
}

INLINE void run_windows(tn_pool_mode mode, const tn_pool_span *s, int64_t rows, int64_t columns,
                        int64_t begin, int64_t end, int64_t count) {
    for (int64_t i = 0; i < s->windows; i++) {
        for (int64_t channel = begin; channel < end; channel += W) {
            int64_t place = i * s->channels + channel;
            window w = {(T *)s->x + i * s->window_step + channel,
                        (T *)s->y + place,
                        place,
                        rows,
                        columns,
                        count};
            if (mode == TN_POOL_MAX)
                take_max(s, w);
            else if (tn_pool_makes_x(mode))
                scatter(mode, s, w);
            else
                gather(mode, s, w);
        }
    }
}

/* The commonest windows get code of their own, without loops over the taps. */
INLINE void run_span(tn_pool_mode mode, tn_pool_span s) {
    int64_t whole = s.channels & -W;
    if (s.rows == 2 && s.columns == 2 && !s.wide_taps && !s.overlap)
        run_windows(mode, &s, 2, 2, 0, whole, W);
    else if (s.rows == 3 && s.columns == 3 && !s.wide_taps)
        run_windows(mode, &s, 3, 3, 0, whole, W);
    else
        run_windows(mode, &s, s.rows, s.columns, 0, whole, W);
    if (whole < s.channels)
        run_windows(mode, &s, s.rows, s.columns, whole, s.channels, s.channels % W);
}

#ifdef MAX_ONLY
#define MODES(X) X(MAX)
#else
#define MODES(X) X(MAX) X(PICK) X(PLACE) X(MEAN) X(SHARE)
#endif
#define DEFINE(mode)                                    \
    static void pool_##mode(const tn_pool_span *span) { \
        run_span(TN_POOL_##mode, *span);                \
    }
#define LIST(mode) [TN_POOL_##mode] = pool_##mode,
MODES(DEFINE)

const tn_pool_kernels TN_SIMD(OF_T(tn_pool)) = {{MODES(LIST)}};

#endif
