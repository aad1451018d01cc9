/* The plans and kernels of the FFT.
 *
 * There is one vectorized transform, the sweep, which has a line in each lane. Short lines, and
 * those that lie side by side, are swept as they are. A long line is seen as a matrix: its columns
 * are swept, twiddled and transposed, and swept again. A length with a large prime factor becomes
 * a convolution of a smooth length (Bluestein), and real values are taken in pairs as complex ones.
 *
 * Steps count complex values. A table holds complex values in groups: a vector of real parts, and
 * then one of imaginary parts. */
#ifndef TN_BACKEND_CPU_FFT_H
#define TN_BACKEND_CPU_FFT_H

#include "backend/cpu/isa.h"
#include "core/memo.h"

#include <tenon/dtype.h>

#define TN_FFT_MAX_RADIX 61
/* The bytes between two threads' work space, or each would prefetch what the other is writing. */
#define TN_FFT_GAP 8192

/* Joins transforms of length `span`, `radix` at a time. */
typedef struct {
    int radix;
    int64_t span;
    const void *roots;    /* of unity: `radix` complex values */
    const void *twiddles; /* radix - 1 complex values for each place in the span */
} tn_fft_pass;

typedef struct {
    int64_t length;        /* 0 if a plan has no such sweep */
    const int64_t *places; /* where each element of the input goes: its digits, reversed */
    int count;
    tn_fft_pass *passes;
} tn_fft_passes;

/* One of the two steps is 1. */
typedef struct {
    char *data;
    int64_t line_step, step;
} tn_fft_lines;

/* What a kernel does besides: it may conjugate what it reads and what it writes, and scales that.
 */
typedef struct {
    bool conj_in, conj_out;
    double scale;
} tn_fft_signs;

typedef struct {
    const tn_fft_passes *passes;
    tn_fft_lines in, out; /* the same, or apart */
    int64_t lines;
    const void *twiddles; /* NULL, or a table to multiply the results by in place of the signs */
    tn_fft_signs signs;
} tn_fft_sweep;

typedef struct {
    int lanes;
    /* Does groups of `lanes` lines. `work` holds two vectors for each element. */
    void (*sweep)(const tn_fft_sweep *sweep, int64_t begin, int64_t end, void *work);
    /* out[k] = in[k] table[k], where a NULL table is ones. */
    void (*multiply)(void *out, const void *in, const void *table, int64_t count, tn_fft_signs);
    /* out[k] = m + (in[k] - m) table[k], where m is the conjugate of in[count - 1 - k]. */
    void (*mirror)(void *out, const void *in, const void *table, int64_t count, tn_fft_signs);
    /* Makes one value of each line real, and scales it. */
    void (*make_real)(tn_fft_lines lines, int64_t count, int64_t place, double scale);
    /* For real values: sets `sum` to (a + b) scale, and `difference` to (a - b) scale. */
    void (*fold)(void *sum, void *difference, const void *a, const void *b, double scale);
} tn_fft_kernels;

TN_SIMD_DECLARE(tn_fft_kernels, tn_fft_f32);
TN_SIMD_DECLARE(tn_fft_kernels, tn_fft_f64);

typedef struct {
    const tn_fft_kernels *kernels;
    tn_dtype dtype;        /* complex */
    int64_t size;          /* of one such value */
    int64_t length;        /* of the complex transform */
    int64_t smooth_length; /* that, or the convolution's */
    tn_fft_passes whole;   /* of the smooth length */
    bool prefers_whole;    /* even for lines that must be transposed into the lanes */
    tn_fft_passes first, second;
    const void *twiddles;       /* between those two */
    const void *chirp, *filter; /* for a convolution */
    const void *pairing;        /* for real values in pairs */
} tn_fft_plan;

/* Holds the plan for `length` complex values, or with `paired` for twice as many real ones. */
tn_memo *tn_fft_plan_for(tn_dtype dtype, int64_t length, bool paired);

/* Work space for one caller, whose sweeps are shared between `parts` threads. */
typedef struct {
    const tn_fft_plan *plan;
    int parts;
    char *lanes;     /* tn_fft_lane_bytes for each part */
    char *padded[2]; /* for a convolution: lines of the smooth length */
} tn_fft_work;

int64_t tn_fft_lane_bytes(const tn_fft_plan *plan);

/* Transform `count` lines that do not overlap, of the smooth length or of the plan's own. Their
 * step is 1, unless the plan has a whole sweep and no convolution. */
void tn_fft_smooth(const tn_fft_work *work, tn_fft_lines out, tn_fft_lines in, int64_t count,
                   tn_fft_signs signs);
void tn_fft_complex(const tn_fft_work *work, tn_fft_lines out, tn_fft_lines in, int64_t count,
                    tn_fft_signs signs);

#endif
