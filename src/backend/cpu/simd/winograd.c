/* Winograd's transforms, on a vector of channels at a time. They evaluate polynomials at 0, P, -P,
 * Q, -Q and infinity. The usual 1 and 2 for P and Q lose several times as much to rounding. */
#define T f32
#define T_BYTES 4
#include "backend/cpu/winograd.h"

#include "backend/cpu/simd/element.h"

#define P 0.625F
#define Q 1.5F
#define PP (P * P)
#define QQ (Q * Q)
/* One over the product of a point's distances to the others. */
#define SCALE_0 (1 / (PP * QQ))
#define SCALE_P (1 / (2 * PP * (PP - QQ)))
#define SCALE_Q (1 / (2 * QQ * (QQ - PP)))

enum { POINTS = 6 };

/* factor * x + y */
INLINE V scaled(float factor, V x, V y) {
    return multiply_add(splat(factor), x, y);
}

/* even + point * odd at a point and at its negative. */
INLINE void at_both(V out[2], float point, V even, V odd) {
    out[0] = scaled(point, odd, even);
    out[1] = scaled(-point, odd, even);
}

INLINE void from_input(V out[6], const V in[6]) {
    out[0] = scaled(PP * QQ, in[0], scaled(-(PP + QQ), in[2], in[4]));
    at_both(out + 1, P, scaled(-QQ, in[2], in[4]), scaled(-QQ, in[1], in[3]));
    at_both(out + 3, Q, scaled(-PP, in[2], in[4]), scaled(-PP, in[1], in[3]));
    out[5] = scaled(PP * QQ, in[1], scaled(-(PP + QQ), in[3], in[5]));
}

INLINE void from_weights(V out[6], const V in[3]) {
    out[0] = SCALE_0 * in[0];
    at_both(out + 1, P * SCALE_P, SCALE_P * scaled(PP, in[2], in[0]), in[1]);
    at_both(out + 3, Q * SCALE_Q, SCALE_Q * scaled(QQ, in[2], in[0]), in[1]);
    out[5] = in[2];
}

INLINE void to_output(V out[4], const V in[6]) {
    V p_even = in[1] + in[2], p_odd = in[1] - in[2], q_even = in[3] + in[4], q_odd = in[3] - in[4];
    out[0] = in[0] + p_even + q_even;
    out[1] = scaled(P, p_odd, Q * q_odd);
    out[2] = scaled(PP, p_even, QQ * q_even);
    out[3] = scaled(PP * P, p_odd, scaled(QQ * Q, q_odd, in[5]));
}

INLINE void from_output(V out[6], const V in[4]) {
    out[0] = in[0];
    at_both(out + 1, P, scaled(PP, in[2], in[0]), scaled(PP, in[3], in[1]));
    at_both(out + 3, Q, scaled(QQ, in[2], in[0]), scaled(QQ, in[3], in[1]));
    out[5] = in[3];
}

INLINE void to_weights(V out[3], const V in[6]) {
    V p_even = SCALE_P * (in[1] + in[2]), q_even = SCALE_Q * (in[3] + in[4]);
    out[0] = scaled(SCALE_0, in[0], p_even + q_even);
    out[1] = scaled(P * SCALE_P, in[1] - in[2], Q * SCALE_Q * (in[3] - in[4]));
    out[2] = scaled(PP, p_even, scaled(QQ, q_even, in[5]));
}

/* The small transforms take the points 0, 1, -1 and infinity. */
INLINE void small_from_input(V out[4], const V in[4]) {
    out[0] = in[0] - in[2];
    at_both(out + 1, 1, in[2], in[1]);
    out[3] = in[3] - in[1];
}

INLINE void small_from_weights(V out[4], const V in[3]) {
    out[0] = in[0];
    at_both(out + 1, 0.5F, 0.5F * (in[0] + in[2]), in[1]);
    out[3] = in[2];
}

INLINE void small_to_output(V out[2], const V in[4]) {
    out[0] = in[0] + in[1] + in[2];
    out[1] = in[1] - in[2] + in[3];
}

INLINE void transform_line(tn_transform kind, V out[POINTS], const V in[POINTS]) {
    if (kind == TN_FROM_INPUT)
        from_input(out, in);
    else if (kind == TN_FROM_WEIGHTS)
        from_weights(out, in);
    else if (kind == TN_TO_OUTPUT)
        to_output(out, in);
    else if (kind == TN_FROM_OUTPUT)
        from_output(out, in);
    else if (kind == TN_TO_WEIGHTS)
        to_weights(out, in);
    else if (kind == TN_SMALL_FROM_INPUT)
        small_from_input(out, in);
    else if (kind == TN_SMALL_FROM_WEIGHTS)
        small_from_weights(out, in);
    else
        small_to_output(out, in);
}

/* `count` channels from `channel`: first each row, and then each column. Returns zeros if all that
 * it wrote is finite, and else a NaN in some lane. */
INLINE V transform_square(tn_transform kind, int from_size, int to_size,
                          const tn_transform_args *args, int64_t channel, int64_t count) {
    V columns[POINTS][POINTS], in[POINTS], out[POINTS], check = {0};
    const float *row = args->from.data + channel;
    UNROLLED for (int i = 0; i < from_size; i++, row += args->from.row_step) {
        const float *from = opaque(row);
        UNROLLED for (int j = 0; j < from_size; j++) {
            bool inside = kind != TN_FROM_OUTPUT || (i < args->rows && j < args->columns);
            in[j] = inside ? load_first(from + j * args->from.column_step, count) : (V){0};
        }
        transform_line(kind, out, in);
        UNROLLED for (int j = 0; j < to_size; j++) {
            columns[j][i] = out[j];
        }
    }
    bool output = kind == TN_TO_OUTPUT || kind == TN_SMALL_TO_OUTPUT;
    V bias = output && args->bias ? load_first(args->bias + channel, count) : (V){0};
    float *column = args->to.data + channel;
    UNROLLED for (int j = 0; j < to_size; j++, column += args->to.column_step) {
        float *to = opaque(column);
        transform_line(kind, out, columns[j]);
        UNROLLED for (int i = 0; i < to_size; i++) {
            if (output && (i >= args->rows || j >= args->columns))
                continue;
            if (to_size < from_size)
                check = scaled(0, out[i], check);
            store_first(to + i * args->to.row_step, output ? out[i] + bias : out[i], count);
        }
    }
    return check;
}

INLINE bool transform(tn_transform kind, int from_size, int to_size, tn_transform_args args) {
    V check = {0};
    int64_t channel = 0;
    for (; channel + W <= args.channels; channel += W)
        check += transform_square(kind, from_size, to_size, &args, channel, W);
    if (channel < args.channels)
        check += transform_square(kind, from_size, to_size, &args, channel, args.channels % W);
    UNROLLED for (int level = 0; level < __builtin_ctz(W); level++) {
        check = add_runs(check, check, 1 << level);
    }
    return check[0] == 0;
}

#define TRANSFORMS(X)           \
    X(FROM_INPUT, 6, 6)         \
    X(FROM_WEIGHTS, 3, 6)       \
    X(TO_OUTPUT, 6, 4)          \
    X(FROM_OUTPUT, 4, 6)        \
    X(TO_WEIGHTS, 6, 3)         \
    X(SMALL_FROM_INPUT, 4, 4)   \
    X(SMALL_FROM_WEIGHTS, 3, 4) \
    X(SMALL_TO_OUTPUT, 4, 2)
#define DEFINE(kind, from_size, to_size)                          \
    static bool transform_##kind(const tn_transform_args *args) { \
        return transform(TN_##kind, from_size, to_size, *args);   \
    }
#define LIST(kind, ...) [TN_##kind] = transform_##kind,
TRANSFORMS(DEFINE)

const tn_winograd_kernels TN_SIMD(tn_winograd_kernels) = {{TRANSFORMS(LIST)}};
