/* TN_PRIMITIVE_FFT: the discrete Fourier transform of one input along one axis,
 *
 *     y[k] = scale * sum over j of x[j] exp(-2 pi i j k / length),
 *
 * in the precision of the output. A half spectrum is the first length / 2 + 1 values of one whose
 * others are their mirror image, conjugated. */
#ifndef TN_KERNEL_FFT_H
#define TN_KERNEL_FFT_H

#include <stdint.h>

typedef enum {
    TN_FFT_WHOLE,    /* real or complex values to complex ones */
    TN_FFT_TO_HALF,  /* real values to a half spectrum */
    TN_FFT_FROM_HALF /* a half spectrum to the real parts of its transform */
} tn_fft_kind;

typedef struct {
    int64_t length;
    double scale;
    /* Replaces `scale` for those values of a half spectrum that have a mirror image. With it, the
     * adjoint of each kind is another. */
    double mirrored_scale;
    int32_t axis;    /* counted from the end */
    int16_t kind;    /* a tn_fft_kind */
    int16_t inverse; /* the exponent is positive */
} tn_fft_params;

#endif
