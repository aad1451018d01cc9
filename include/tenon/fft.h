/* Discrete Fourier transforms of any length, in O(n log n). Results have the precision of the
 * input, which is f32 for 16-bit floats. A half spectrum is the first n / 2 + 1 values of the
 * transform of n real ones. */
#ifndef TENON_FFT_H
#define TENON_FFT_H

#include <tenon/view.h>

/** Which direction is divided by the length n. */
typedef enum {
    TN_FFT_BACKWARD, /**< the inverse */
    TN_FFT_ORTHO,    /**< both, by its square root */
    TN_FFT_FORWARD   /**< the forward one */
} tn_fft_norm;

/** For a transform along one axis. */
typedef struct {
    int64_t n; /**< its length, for which the input is cut or padded with zeros; or TN_NONE */
    int axis;
    tn_fft_norm norm;
} tn_fft_options;
#define TN_FFT(...) TN_OPTIONS(tn_fft_options, .n = TN_NONE, .axis = -1, __VA_ARGS__)

/** The transform of real or complex values: the sum over j of x[j] exp(-2 pi i j k / n). */
TN_API tn_tensor *tn_fft_fft(tn_tensor *x, const tn_fft_options *options);
/** The inverse of `fft`. */
TN_API tn_tensor *tn_fft_ifft(tn_tensor *x, const tn_fft_options *options);
/** The half spectrum of real values. */
TN_API tn_tensor *tn_fft_rfft(tn_tensor *x, const tn_fft_options *options);
/** The inverse of `rfft`. From m values it makes 2 (m - 1), unless `n` is given. */
TN_API tn_tensor *tn_fft_irfft(tn_tensor *x, const tn_fft_options *options);
/** The real transform of a Hermitian signal, from its first m values. It makes 2 (m - 1), unless
 * `n` is given. */
TN_API tn_tensor *tn_fft_hfft(tn_tensor *x, const tn_fft_options *options);
/** The inverse of `hfft`. */
TN_API tn_tensor *tn_fft_ihfft(tn_tensor *x, const tn_fft_options *options);

/** For a transform along several axes. */
typedef struct {
    tn_ints s;    /**< the length along each, where -1 keeps the input's; or none */
    tn_ints axes; /**< TN_ALL_AXES is all of them, or with `s` as many of the last ones */
    tn_fft_norm norm;
} tn_fftn_options;
#define TN_FFTN(...) TN_OPTIONS(tn_fftn_options, .axes.count = -1, __VA_ARGS__)

/** `fft` along each of the axes. */
TN_API tn_tensor *tn_fft_fftn(tn_tensor *x, const tn_fftn_options *options);
/** The inverse of `fftn`. */
TN_API tn_tensor *tn_fft_ifftn(tn_tensor *x, const tn_fftn_options *options);
/** `rfft` along the last of the axes, and then `fft` along the others. */
TN_API tn_tensor *tn_fft_rfftn(tn_tensor *x, const tn_fftn_options *options);
/** The inverse of `rfftn`. */
TN_API tn_tensor *tn_fft_irfftn(tn_tensor *x, const tn_fftn_options *options);

/** The frequency of each value of a transform of `n` samples that are `d` apart. */
TN_API tn_tensor *tn_fft_fftfreq(int64_t n, double d, tn_dtype dtype);
/** The frequency of each value of a half spectrum of `n` samples that are `d` apart. */
TN_API tn_tensor *tn_fft_rfftfreq(int64_t n, double d, tn_dtype dtype);
/** Rolls each of the axes to put the frequency zero in the middle. */
TN_API tn_tensor *tn_fft_fftshift(tn_tensor *x, tn_ints axes);
/** The inverse of `fftshift`. */
TN_API tn_tensor *tn_fft_ifftshift(tn_tensor *x, tn_ints axes);

#endif
