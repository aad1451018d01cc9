"""Rows for the activations, the normalizations, windows in 1 to 3 dimensions, and resizing."""

from functools import partial

import numpy as np

from .dtypes import FLOAT, INEXACT, REAL
from .row import RUNNING, SUMMED, Op, args


def softplus(x):
    return np.logaddexp(x, 0)


def activation(name, reference, **options):
    return Op(f"F.{name}", FLOAT, lambda d: args(d.tensor(within=(-7, 7)), **options), reference,
              SUMMED, all_dtypes=False)  # fmt: skip


def elu(x, alpha, scale=1):
    return np.where(x > 0, x, alpha * np.expm1(x / scale))


def with_slopes(d):
    shape = d.shape(2)
    return args(d.tensor(shape), d.tensor((d.choice(1, shape[1]),)))


def halved(d):
    shape = list(d.shape(1))
    axis = d.axis(shape)
    shape[axis] *= 2
    return args(d.tensor(tuple(shape)), dim=axis)


def glu(x, dim):
    values, gates = np.split(x, 2, dim)
    return values / (1 + np.exp(-gates))


def padded(d):
    shape = d.shape(1, 3, empty=False)
    widths = [d.integer(-(size > 2), min(size - 1, 2)) for size in shape[::-1] for _ in range(2)]
    mode = d.choice("constant", "replicate", "reflect", "circular")
    widths = widths if mode == "constant" else [max(width, 0) for width in widths]
    return args(d.tensor(shape), widths[: 2 * d.integer(1, len(shape))], mode)


def pad(x, widths, mode):
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + [*zip(widths[::2], widths[1::2])][::-1]
    x = x[tuple(slice(max(-a, 0), size + min(b, 0)) for (a, b), size in zip(pairs, x.shape))]
    return np.pad(
        x, np.maximum(pairs, 0), {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    )


# Normalization


def per_channel(vector, x, absent=None):
    return absent if vector is None else vector.reshape(-1, *[1] * (x.ndim - 2))


def standardized(x, axes, eps):
    count = max(np.prod([x.shape[axis] for axis in axes]), 1)
    centered = x - x.sum(axes, keepdims=True) / count
    return centered / np.sqrt((centered**2).sum(axes, keepdims=True) / count + eps)


def affine(d, channels):
    return [d.choice(None, d.tensor((channels,)), d.tensor((channels,))) for _ in range(2)]


def batch(d, training):
    samples, channels, *rest = d.shape(2)
    x = d.tensor((samples + 2 * (samples > 0), channels, *rest))
    running = [d.tensor((channels,), within=(0.5, 2)) for _ in range(2)]
    running = [None, None] if training else running
    return args(x, *running, *affine(d, channels), training=training, eps=0.25)


def batch_norm(x, mean, variance, weight, bias, training, eps):
    if training:
        y = standardized(x, (0, *range(2, x.ndim)), eps)
    else:
        y = (x - per_channel(mean, x)) / np.sqrt(per_channel(variance, x) + eps)
    return y * per_channel(weight, x, 1) + per_channel(bias, x, 0)


def groups(d):
    (samples, size, *rest), count = d.shape(2), d.integer(1, 2)
    x = d.tensor((samples, size * count, *rest))
    return args(x, count, *affine(d, size * count), eps=0.25)


def group_norm(x, count, weight, bias, eps):
    split = x.reshape(len(x), count, x.shape[1] // count, *x.shape[2:])
    y = standardized(split, tuple(range(2, split.ndim)), eps).reshape(x.shape)
    return y * per_channel(weight, x, 1) + per_channel(bias, x, 0)


def rows(d):
    shape = d.shape(1)
    last = shape[-d.integer(1, min(len(shape), 2)) :]
    return args(d.tensor(shape), last, d.choice(None, d.tensor(last)), eps=0.25)


def rms_norm(x, shape, weight, eps):
    squares = (x**2).sum(tuple(range(-len(shape), 0)), keepdims=True)
    return x / np.sqrt(squares / max(np.prod(shape), 1) + eps) * (1 if weight is None else weight)


def turned(d):
    *leading, tokens, pairs = d.shape(2, 4)
    x = d.tensor((*leading, tokens, 2 * pairs))
    positions = d.between(d.shrunk((*leading, tokens)), 0, 3)
    positions = d.choice(None, positions) if tokens < 5 else positions
    return args(x, positions, dims=2 * d.choice(pairs, pairs // 2), interleaved=d.flag())


def rope(x, positions, dims, interleaved):
    positions = np.arange(x.shape[-2]) if positions is None else positions
    angles = positions[..., None] * 10000.0 ** (-np.arange(0, dims, 2) / max(dims, 1))
    first = slice(0, dims, 2) if interleaved else slice(dims // 2)
    second = slice(1, dims, 2) if interleaved else slice(dims // 2, dims)
    pairs = (x[..., first] + 1j * x[..., second]) * np.exp(1j * angles)
    y = x.copy()
    y[..., first], y[..., second] = pairs.real, pairs.imag
    return y


# Windows


def each(d, spatial, *options):
    return tuple(d.choice(*options) for _ in range(spatial))


def image(d, spatial, channels, reach=(0, 0, 0), batched=False):
    samples, *sizes = d.shape(1 + spatial, 1 + spatial, 0.3 / channels, empty=False)
    samples = 0 if d.extent == "empty" else max(samples, 1)
    shape = (samples, channels, *(max(size, 1) + more for size, more in zip(sizes, reach)))
    return d.tensor(shape[1:] if samples == 1 and not batched and d.flag() else shape)


def convolution(d, spatial, transposed):
    count, inputs, outputs = (d.integer(1, 2) for _ in range(3))
    kernel, dilation = each(d, spatial, 1, 2, 2), each(d, spatial, 1, 1, 2)
    options = {"stride": each(d, spatial, 1, 2), "dilation": dilation, "groups": count}
    reach = [(k - 1) * gap for k, gap in zip(kernel, dilation)]
    options["padding"] = tuple(d.integer(0, r // 2 if transposed else 1) for r in reach)
    if transposed:
        limits = np.maximum(options["stride"], dilation)
        options["output_padding"] = tuple(d.integer(0, limit - 1) for limit in limits)
    elif d.flag():
        options.update(stride=(1,) * spatial, padding="same")
    x = image(d, spatial, count * inputs, [0] * 3 if transposed else reach)
    channels = (count * inputs, outputs) if transposed else (count * outputs, inputs)
    bias = d.choice(None, d.tensor((count * outputs,)))
    return args(x, d.tensor((*channels, *kernel)), bias, **options)


def places(tap, dilation, stride, counts):
    """What one tap meets in a padded input."""
    starts = np.multiply(tap, dilation)
    return ..., *(slice(a, a + (n - 1) * s + 1, s) for a, s, n in zip(starts, stride, counts))


def mix(matrices, x, spatial):
    """[groups, outputs, inputs] times the channels of x."""
    x = np.moveaxis(x, -spatial - 1, -1)
    y = matrices @ x.reshape(*x.shape[:-1], len(matrices), matrices.shape[2], 1)
    return np.moveaxis(y.reshape(*x.shape[:-1], np.prod(matrices.shape[:2])), -1, -spatial - 1)


def with_bias(y, bias, spatial):
    return y if bias is None else y + bias.reshape(-1, *[1] * spatial)


def conv(x, weight, bias, stride, dilation, groups, padding):
    kernel = weight.shape[2:]
    spatial, reach = len(kernel), np.multiply(np.subtract(kernel, 1), dilation)
    pairs = zip(reach // 2, reach - reach // 2) if padding == "same" else zip(padding, padding)
    x = np.pad(x, [(0, 0)] * (x.ndim - spatial) + [*pairs])
    counts = (x.shape[-spatial:] - reach - 1) // stride + 1
    weight = weight.reshape(groups, -1, *weight.shape[1:])
    y = sum(
        mix(weight[(..., *tap)], x[places(tap, dilation, stride, counts)], spatial)
        for tap in np.ndindex(kernel)
    )
    return with_bias(y, bias, spatial)


def conv_transpose(x, weight, bias, stride, dilation, groups, padding, output_padding):
    kernel = weight.shape[2:]
    spatial, reach = len(kernel), np.multiply(np.subtract(kernel, 1), dilation)
    counts = np.array(x.shape[-spatial:])
    sizes = (counts - 1) * stride + reach + 1 + output_padding
    y = np.zeros((*x.shape[: -spatial - 1], groups * weight.shape[1], *sizes), x.dtype)
    weight = weight.reshape(groups, -1, *weight.shape[1:])
    for tap in np.ndindex(kernel):
        y[places(tap, dilation, stride, counts)] += mix(weight[(..., *tap)].mT, x, spatial)
    return with_bias(y[(..., *map(slice, padding, sizes - padding))], bias, spatial)


def pooling(d, spatial):
    kernel = each(d, spatial, 1, 2, 2, 3 if spatial == 1 else 1)
    padding = tuple(d.integer(0, k // 2) for k in kernel)
    x = image(d, spatial, d.integer(1, 2), [k - 1 for k in kernel])
    return args(x, kernel, stride=each(d, spatial, 1, 2), padding=padding)


def pool(reduce, x, kernel, stride, padding):
    spatial = len(kernel)
    least = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    widths = [(0, 0)] * (x.ndim - spatial) + [*zip(padding, padding)]
    x = np.pad(x, widths, constant_values=least if reduce is np.max else 0)
    counts = np.subtract(x.shape[-spatial:], kernel) // stride + 1
    return reduce([x[places(tap, 1, stride, counts)] for tap in np.ndindex(kernel)], 0)


def adapted(d, spatial):
    x = image(d, spatial, d.integer(1, 2), (2, 1, 0))
    return args(x, d.choice(1, each(d, spatial, 1, 2, 3, None)))


def adaptive_pool(reduce, spatial, x, sizes):
    for axis, to in zip(range(-spatial, 0), np.broadcast_to(sizes, spatial)):
        size = x.shape[axis]
        ends = [(i * size // to, -(-(i + 1) * size // to)) for i in range(to or 0)]
        x = np.stack([reduce(x.take(range(*e), axis), axis) for e in ends], axis) if to else x
    return x


def resized(d):
    spatial = d.integer(1, 3)
    x = image(d, spatial, d.integer(1, 2), batched=True)
    mode = d.choice("nearest", "linear", "linear")
    corners = d.flag() if mode == "linear" else None
    return args(x, each(d, spatial, 1, 2, 4), mode=mode, align_corners=corners)


def interpolate(x, sizes, mode, align_corners):
    for axis, to in enumerate(sizes, 2):
        size, new = x.shape[axis], np.arange(to)
        place = np.linspace(0, size - 1, to) if align_corners else (new + 0.5) * size / to - 0.5
        place = new * size // to if mode == "nearest" else np.clip(place, 0, size - 1)
        weights = np.maximum(1 - np.abs(place[:, None] - np.arange(size)), 0)
        x = np.moveaxis(np.tensordot(weights, x, (1, axis)), 0, axis)
    return x


ROWS = [
    activation("leaky_relu", lambda x, negative_slope: np.where(x > 0, x, x * negative_slope),
               negative_slope=0.25),
    activation("elu", elu, alpha=1.5),
    activation("celu", lambda x, alpha: elu(x, alpha, alpha), alpha=1.5),
    activation("selu", lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772)),
    activation("hardtanh", lambda x, min_val, max_val: np.clip(x, min_val, max_val),
               min_val=-0.5, max_val=2),
    activation("relu6", lambda x: np.clip(x, 0, 6)),
    activation("hardsigmoid", lambda x: np.clip(x / 6 + 0.5, 0, 1)),
    activation("hardswish", lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    activation("mish", lambda x: x * np.tanh(softplus(x))),
    activation("logsigmoid", lambda x: -softplus(-x)),
    activation("softsign", lambda x: x / (1 + np.abs(x))),
    Op("F.prelu", FLOAT, with_slopes, lambda x, w: np.where(x > 0, x, x * per_channel(w, x)),
       SUMMED, all_dtypes=False),
    Op("F.glu", FLOAT, halved, glu, SUMMED, all_dtypes=False),
    Op("F.pad", ("int16", "float32", "float64"), padded, pad, all_dtypes=False),
    Op("F.rms_norm", FLOAT, rows, rms_norm, SUMMED),
    Op("F.batch_norm", FLOAT, partial(batch, training=True), batch_norm, SUMMED),
    Op("F.batch_norm in evaluation", FLOAT, partial(batch, training=False), batch_norm, SUMMED),
    Op("F.group_norm", FLOAT, groups, group_norm, SUMMED),
    Op("F.rope", FLOAT, turned, rope, SUMMED),
    Op("F.interpolate", FLOAT, resized, interpolate, SUMMED, all_dtypes=False),
]  # fmt: skip
for n in 1, 2, 3:
    ROWS += [
        Op(f"F.conv_transpose{n}d", INEXACT, partial(convolution, spatial=n, transposed=True),
           conv_transpose, RUNNING),
        Op(f"F.adaptive_avg_pool{n}d", FLOAT, partial(adapted, spatial=n),
           partial(adaptive_pool, np.mean, n), SUMMED),
        Op(f"F.adaptive_max_pool{n}d", REAL, partial(adapted, spatial=n),
           partial(adaptive_pool, np.max, n)),
    ]  # fmt: skip
for n in 1, 3:
    ROWS += [
        Op(
            f"F.conv{n}d", INEXACT, partial(convolution, spatial=n, transposed=False), conv, RUNNING
        ),
        Op(f"F.max_pool{n}d", REAL, partial(pooling, spatial=n), partial(pool, np.max)),
        Op(f"F.avg_pool{n}d", FLOAT, partial(pooling, spatial=n), partial(pool, np.mean), SUMMED),
    ]
