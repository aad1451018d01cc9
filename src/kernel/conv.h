/* Convolution and pooling. Both slide a window over the spatial axes of x [batch, channels, ...]:
 * along each, tap t of window i is at i * stride + t * dilation - padding. */
#ifndef TN_KERNEL_CONV_H
#define TN_KERNEL_CONV_H

#include <stdbool.h>
#include <stdint.h>

#define TN_MAX_SPATIAL 3

typedef struct {
    int64_t taps, stride, padding, dilation;
} tn_window;

/* TN_PRIMITIVE_CONV, over 1 to 3 spatial axes. Three tensors of one real floating-point dtype take
 * part: x, the weight [out channels, channels / groups, taps...] and y [batch, out channels,
 * windows...]. Summing x * weight * y over every window, tap and pair of channels in a group gives
 * a form that is linear in each. The output is its derivative by the one that `result` names, and
 * the inputs are the other two, in this order. For TN_CONV_Y, that is the convolution itself, and
 * a third input may be a bias [out channels, 1...]. */
typedef enum { TN_CONV_X, TN_CONV_WEIGHT, TN_CONV_Y, TN_CONV_ROLES } tn_conv_role;

/* A form of the weight that the CPU reads faster: see backend/cpu/packed.h. */
typedef enum { TN_UNPACKED, TN_PACKED_PANELS, TN_PACKED_TILES_2, TN_PACKED_TILES_4 } tn_packing;

typedef struct {
    tn_window windows[TN_MAX_SPATIAL];
    int64_t groups;
    tn_conv_role result;
    tn_packing packing; /* of one more, last input, which is ignored if its address is NULL */
} tn_conv_params;

/* The role of input 0 or 1. */
static inline tn_conv_role tn_conv_input_role(tn_conv_role result, int input) {
    return (tn_conv_role)(input + (input >= (int)result));
}

/* The pixels of x at `first`, first + stride and so on are all reached by the same taps, from
 * consecutive windows. So their gradient is a correlation of y with those taps, last first: pixel i
 * meets tap first_tap + t * tap_step in window first_window + i + t * dilation. */
typedef struct {
    int64_t pixels, taps; /* zeros if no tap reaches them */
    int64_t first_tap, tap_step, first_window, dilation;
} tn_conv_phase;

/* The phase that starts at pixel `first` of `size`. */
tn_conv_phase tn_conv_phase_of(tn_window window, int64_t size, int64_t first);

/* Whether some tap reaches every phase of the first `axes` spatial axes. */
bool tn_conv_reaches_all_phases(const tn_conv_params *params, int axes);

/* TN_PRIMITIVE_POOL, over 2 spatial axes. y has an element for each window. `taps` has y's shape,
 * and numbers a tap of each window in row-major order, as u8 for up to 128 taps and else as i32. */
typedef enum {
    TN_POOL_MAX,   /* x -> y, taps: the largest value, or a NaN, and the first tap that has it */
    TN_POOL_PICK,  /* x, taps -> y: the value at each tap */
    TN_POOL_PLACE, /* y, taps -> x: the transpose of that */
    TN_POOL_MEAN,  /* x -> y */
    TN_POOL_SHARE, /* y -> x: the transpose of that */
    /* The last two are on the CPU alone, and have no `windows`.
     * x, rows, columns -> y, for images [batch, height, width, channels]. Each table is f64 [new
     * size, 2 * taps]: pairs of an old entry and its weight, which a weight of 0 ends. An axis that
     * goes from one entry to one is copied. */
    TN_POOL_BLEND,
    /* x -> places, for floats [batch, channels, depth, height, width] in adaptive windows: the i64
     * row-major place in its channel of the first maximum or NaN of each, which is below 2^31. */
    TN_POOL_PEAKS,
    TN_POOL_MODES
} tn_pool_mode;

typedef struct {
    tn_window windows[2];
    tn_pool_mode mode;
    bool count_padding; /* in a mean's divisor; places past the padding never count */
} tn_pool_params;

/* The bounds of window `i`, where `count` adaptive ones cover `size` entries. */
static inline int64_t tn_adaptive_start(int64_t i, int64_t size, int64_t count) {
    return (int64_t)((__int128)i * size / count);
}

static inline int64_t tn_adaptive_end(int64_t i, int64_t size, int64_t count) {
    return (int64_t)(((__int128)(i + 1) * size + count - 1) / count);
}

static inline bool tn_pool_makes_x(tn_pool_mode mode) {
    return mode == TN_POOL_PLACE || mode == TN_POOL_SHARE;
}

/* The order in memory that both primitives are fastest in, for tn_tensor_new. */
static inline void tn_channels_last(int rank, int64_t *order) {
    for (int i = 0; i < rank; i++)
        order[i] = i == 0 ? 0 : i == rank - 1 ? 1 : i + 1;
}

#endif
