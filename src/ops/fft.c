/* The Fourier transform along one axis, its rules, and the functions that are written with it. */
#include "kernel/fft.h"

#include "kernel/emit.h"
#include "ops/program.h"
#include "ops/rules.h"

#include <math.h>

static tn_status infer(const tn_call *call, tn_tensor **outputs) {
    const tn_fft_params *params = call->attrs;
    const tn_tensor *x = call->inputs.values[0];
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(x));
    shape.sizes[x->rank + params->axis] =
        params->kind == TN_FFT_TO_HALF ? params->length / 2 + 1 : params->length;
    tn_dtype dtype = tn_complex_dtype(x->dtype);
    int64_t order[TN_MAX_RANK];
    tn_stride_order(tn_shape_of(x), x->strides, order);
    outputs[0] =
        tn_tensor_new(call->name, tn_dims_ints(&shape),
                      params->kind == TN_FFT_FROM_HALF ? tn_real_dtype(dtype) : dtype, order);
    return outputs[0] ? TN_OK : tn_raised();
}

/* From a half spectrum, a value with a mirror image counts twice. */
static void vjp(const tn_rule *rule, tn_tensor **grads) {
    tn_fft_params adjoint = *(const tn_fft_params *)rule->call->attrs;
    adjoint.inverse = (int16_t)!adjoint.inverse;
    if (adjoint.kind == TN_FFT_TO_HALF)
        adjoint.kind = TN_FFT_FROM_HALF, adjoint.mirrored_scale /= 2;
    else if (adjoint.kind == TN_FFT_FROM_HALF)
        adjoint.kind = TN_FFT_TO_HALF, adjoint.mirrored_scale *= 2;
    grads[0] = tn_apply(TN_CALL(rule->call->op, rule->call->name, &adjoint, rule->seeds[0]));
}

static const tn_op fft_op = {.infer = infer,
                             .primitive = TN_PRIMITIVE_FFT,
                             .vjp = vjp,
                             .jvp = tn_jvp_linear,
                             .batch = tn_batch_broadcast};

/* `x` cut, or padded with zeros, to `size` along an axis. */
static tn_tensor *resized(tn_tensor *x, int axis, int64_t size) {
    if (x->shape[axis] >= size)
        return x->shape[axis] == size ? x : tn_narrow(x, axis, 0, size);
    int64_t widths[2 * TN_MAX_RANK] = {0};
    widths[2 * axis + 1] = size - x->shape[axis];
    return tn_pad(x, (tn_ints){widths, 2 * x->rank}, NULL);
}

static tn_status check_input(const char *name, tn_tensor *x, tn_fft_kind kind, tn_fft_norm norm) {
    TN_TRY(tn_check_tensors(name, TN_TENSORS(x)));
    if ((unsigned)norm > TN_FFT_FORWARD)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, name, "%d is no tn_fft_norm", (int)norm);
    return tn_check_dtype(name, x->dtype, kind == TN_FFT_TO_HALF ? TN_KIND_FLOAT : TN_KIND_INEXACT);
}

static tn_status check_length(const char *name, int64_t n) {
    return n >= 1 ? TN_OK
                  : tn_fail(TN_ERROR_BAD_ARGUMENT, name, "the length must be at least 1, not %lld",
                            (long long)n);
}

static tn_tensor *transform(const char *name, tn_tensor *x, tn_fft_kind kind, bool inverse,
                            const tn_fft_options *options) {
    tn_fft_options o = options ? *options : (tn_fft_options){.n = TN_NONE, .axis = -1};
    if (check_input(name, x, kind, o.norm) || tn_check_axis(name, &o.axis, x->rank))
        return tn_failure();
    bool from_half = kind == TN_FFT_FROM_HALF;
    if (o.n == TN_NONE)
        o.n = from_half ? 2 * (x->shape[o.axis] - 1) : x->shape[o.axis];
    if (check_length(name, o.n))
        return tn_failure();
    double n = (double)o.n;
    double scale = o.norm == TN_FFT_ORTHO                  ? 1 / sqrt(n)
                   : (o.norm == TN_FFT_FORWARD) != inverse ? 1 / n
                                                           : 1;
    tn_fft_params params = {o.n, scale, scale, o.axis - x->rank, (int16_t)kind, inverse};
    tn_scope_begin();
    x = resized(x, o.axis, from_half ? o.n / 2 + 1 : o.n);
    if (from_half && !x->error)
        x = tn_astype(x, tn_complex_dtype(x->dtype));
    return tn_scope_end_with(tn_apply(TN_CALL(&fft_op, name, &params, x)));
}

#define ALONG_ONE_AXIS(name, kind, inverse)                                 \
    tn_tensor *tn_fft_##name(tn_tensor *x, const tn_fft_options *options) { \
        return transform(#name, x, kind, inverse, options);                 \
    }
ALONG_ONE_AXIS(fft, TN_FFT_WHOLE, false)
ALONG_ONE_AXIS(ifft, TN_FFT_WHOLE, true)
ALONG_ONE_AXIS(rfft, TN_FFT_TO_HALF, false)
ALONG_ONE_AXIS(irfft, TN_FFT_FROM_HALF, true)
ALONG_ONE_AXIS(hfft, TN_FFT_FROM_HALF, false)
ALONG_ONE_AXIS(ihfft, TN_FFT_TO_HALF, true)

/* Lists the axes that `options` stand for. */
static tn_status choose_axes(const char *name, int rank, tn_fft_kind kind,
                             const tn_fftn_options *options, tn_dims *axes) {
    tn_ints s = options->s;
    uint64_t mask;
    TN_TRY(tn_check_ints(name, s));
    TN_TRY(tn_check_axes(name, options->axes, rank, &mask));
    if (options->axes.count >= 0) {
        tn_dims_set(axes, options->axes);
    } else {
        axes->rank = s.count ? (int)tn_least(s.count, rank) : rank;
        for (int i = 0; i < axes->rank; i++)
            axes->sizes[i] = i - axes->rank;
    }
    if (s.count && s.count != axes->rank)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, name, "the lengths %s do not fit %d axes",
                       tn_ints_text(s).text, axes->rank);
    if (!axes->rank && kind != TN_FFT_WHOLE)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, name, "a half spectrum needs an axis");
    return TN_OK;
}

/* Cuts each axis that a transform would, so that none of them works on what a later one drops. */
static tn_tensor *cropped(tn_tensor *x, const tn_dims *axes, tn_ints lengths) {
    for (int i = 0; i < lengths.count; i++)
        if (lengths.values[i] > 0 && lengths.values[i] < tn_size(x, (int)axes->sizes[i]))
            x = tn_narrow(x, (int)axes->sizes[i], 0, lengths.values[i]);
    return x;
}

/* The last axis is the one of `kind`. It comes first, unless it makes real values. */
static tn_tensor *transform_each(const char *name, tn_tensor *x, tn_fft_kind kind, bool inverse,
                                 const tn_fftn_options *options) {
    tn_fftn_options o = options ? *options : (tn_fftn_options){.axes = TN_ALL_AXES};
    tn_dims axes;
    if (check_input(name, x, kind, o.norm) || choose_axes(name, x->rank, kind, &o, &axes))
        return tn_failure();
    tn_scope_begin();
    x = cropped(x, &axes, o.s);
    tn_tensor *y = axes.rank ? NULL : tn_copy(tn_astype(x, tn_complex_dtype(x->dtype)));
    for (int turn = 0; turn < axes.rank; turn++) {
        int i = kind == TN_FFT_FROM_HALF ? turn : axes.rank - 1 - turn, axis = (int)axes.sizes[i];
        int64_t n = o.s.count ? o.s.values[i] : TN_NONE;
        tn_tensor *before = tn_claim(y);
        y = transform(name, before ? before : x, i == axes.rank - 1 ? kind : TN_FFT_WHOLE, inverse,
                      &(tn_fft_options){n == -1 ? tn_size(x, axis) : n, axis, o.norm});
        tn_release(before);
    }
    return tn_scope_end_with(y);
}

#define ALONG_AXES(name, kind, inverse)                                      \
    tn_tensor *tn_fft_##name(tn_tensor *x, const tn_fftn_options *options) { \
        return transform_each(#name, x, kind, inverse, options);             \
    }
ALONG_AXES(fftn, TN_FFT_WHOLE, false)
ALONG_AXES(ifftn, TN_FFT_WHOLE, true)
ALONG_AXES(rfftn, TN_FFT_TO_HALF, false)
ALONG_AXES(irfftn, TN_FFT_FROM_HALF, true)

static tn_tensor *frequencies(const char *name, int64_t n, double d, tn_dtype dtype, bool half) {
    if (check_length(name, n) || tn_check_dtype(name, dtype, TN_KIND_FLOAT))
        return tn_failure();
    tn_scope_begin();
    tn_dtype wide = tn_compute_dtype(dtype);
    int64_t count = half ? n / 2 + 1 : n;
    tn_program code, *program = &code;
    tn_program_begin(program, wide);
    tn_register k = tn_emit_index(program);
    if (!half) {
        tn_register length = tn_emit_load(program, 1, TN_I64);
        k = WHERE(LT(ADD(k, k), length), k, SUB(k, length));
    }
    tn_emit_store(program, CAST(DIV(CAST(k, wide), tn_emit_load(program, 0, wide)), dtype));
    tn_tensor *inputs[] = {tn_scalar((double)n * d, wide), tn_scalar(n, TN_I64)};
    tn_tensor *result = tn_result(tn_temporary(name, TN_SHAPE(count), dtype));
    if (!result->error)
        tn_apply_program_into(name, program, (tn_tensors){inputs, 2 - half}, &result);
    return tn_scope_end_with(result);
}

tn_tensor *tn_fft_fftfreq(int64_t n, double d, tn_dtype dtype) {
    return frequencies("fftfreq", n, d, dtype, false);
}

tn_tensor *tn_fft_rfftfreq(int64_t n, double d, tn_dtype dtype) {
    return frequencies("rfftfreq", n, d, dtype, true);
}

static tn_tensor *shift(const char *name, tn_tensor *x, tn_ints axes, int direction) {
    TN_REQUIRE(name, x);
    uint64_t mask;
    if (tn_check_axes(name, axes, x->rank, &mask))
        return tn_failure();
    tn_dims chosen;
    tn_axes_of_mask(mask, &chosen);
    int64_t shifts[TN_MAX_RANK];
    for (int i = 0; i < chosen.rank; i++)
        shifts[i] = x->shape[chosen.sizes[i]] / 2 * direction;
    return chosen.rank ? tn_roll(x, (tn_ints){shifts, chosen.rank}, tn_dims_ints(&chosen))
                       : tn_copy(x);
}

tn_tensor *tn_fft_fftshift(tn_tensor *x, tn_ints axes) {
    return shift("fftshift", x, axes, 1);
}

tn_tensor *tn_fft_ifftshift(tn_tensor *x, tn_ints axes) {
    return shift("ifftshift", x, axes, -1);
}
