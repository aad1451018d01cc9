/* The phases of a convolution's derivative by x, which every back end runs one by one. */
#include "kernel/conv.h"

static int64_t gcd(int64_t a, int64_t b) {
    while (b) {
        int64_t rest = a % b;
        a = b, b = rest;
    }
    return a;
}

tn_conv_phase tn_conv_phase_of(tn_window w, int64_t size, int64_t first) {
    int64_t last = w.taps - 1, common = gcd(w.stride, w.dilation), step = w.stride / common;
    while (last >= 0 && (first + w.padding - last * w.dilation) % w.stride != 0)
        last--;
    if (last < 0)
        return (tn_conv_phase){0};
    return (tn_conv_phase){.pixels = (size - first - 1) / w.stride + 1,
                           .taps = last / step + 1,
                           .first_tap = last,
                           .tap_step = -step,
                           .first_window = (first + w.padding - last * w.dilation) / w.stride,
                           .dilation = w.dilation / common};
}

bool tn_conv_reaches_all_phases(const tn_conv_params *params, int axes) {
    for (const tn_window *w = params->windows; w < params->windows + axes; w++)
        if (w->taps < w->stride || gcd(w->stride, w->dilation) != 1)
            return false;
    return true;
}
