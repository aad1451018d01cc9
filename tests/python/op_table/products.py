"""Rows for matrix products, convolution and pooling."""

import operator
from itertools import product

import numpy as np

from .dtypes import COMPLEX, FLOAT, INEXACT, NUMERIC, REAL, real_part
from .row import ROUNDED, RUNNING, SUMMED, Op, args

# A product has this many more multiplications than a pointwise op of its extent has elements.
WORK = 8


def matmul(d, dtypes=(None, None)):
    *batch, rows, inner, columns = d.shape(3, 5, WORK)
    a = d.choice(*[(*d.shrunk(batch), rows, inner)] * 4, (inner,))
    b = d.choice(*[(*d.shrunk(batch), inner, columns)] * 4, (inner,))
    return args(d.tensor(a, dtype=dtypes[0]), d.tensor(b, dtype=dtypes[1]))


def matmul_real_with_complex(d):
    return matmul(d, (None, real_part(d.dtype))[:: d.choice(1, -1)])


def by_square(d):
    rows, size = d.shape(2, 2)
    size = min(size, 100)
    return args(d.target((rows, size)), d.tensor((size, size)))


def linear(d):
    *batch, inputs, outputs = d.shape(2, 4, WORK)
    bias = d.choice(None, d.tensor((outputs,)), d.tensor((outputs,)))
    return args(d.tensor((*batch, inputs)), d.tensor((outputs, inputs)), bias)


def tensordot(d):
    first, second, *shared = d.shape(2, 4)
    a, b = [*shared, first], [*shared, second]
    orders = d.order(len(a)), d.order(len(b))
    axes = tuple(tuple(order.index(i) for i in range(len(shared))) for order in orders)
    if d.flag():
        return args(d.tensor((first, *shared)), d.tensor(tuple(b)), axes=len(shared))
    shapes = [tuple(sizes[i] for i in order) for sizes, order in zip((a, b), orders)]
    return args(*map(d.tensor, shapes), axes=axes)


def vecdot(d):
    shape = d.shape(1)
    axis = d.integer(-len(shape), -1)
    other = d.shrunk(shape[:axis]) + shape[axis:]
    return args(*map(d.tensor, (shape, other)[:: d.choice(1, -1)]), axis=axis)


def pair(d, *options):
    """For height and width: mostly alike, as in practice."""
    first = d.choice(*options)
    return first, d.choice(first, first, d.choice(*options))


def image(d, channels, reach, work=1):
    """An input in which at least one window fits."""
    batch, height, width = d.shape(3, 3, work / channels, empty=False)
    batch = 0 if d.extent == "empty" else batch
    shape = (batch, channels, height + reach[0], width + reach[1])
    return d.tensor(shape[1:] if batch == 1 and d.flag() else shape)


def convolution(d):
    few = d.extent in ("single", "empty", "small")
    groups = d.choice(1, 1, 1, 2, 3 if few else 16)
    inputs, outputs = (d.integer(1, 3 if few else 40 // groups) for _ in range(2))
    inputs, outputs = (1, 1) if groups > 2 and d.flag() else (inputs, outputs)
    kernel, dilation = pair(d, 1, 2, 3, 3), pair(d, 1, 1, 1, 2)
    x = image(d, groups * inputs, [(k - 1) * step for k, step in zip(kernel, dilation)], 0.3)
    weight = d.tensor((groups * outputs, inputs, *kernel))
    bias = d.choice(None, d.tensor((groups * outputs,)))
    stride, padding = pair(d, 1, 1, 2), pair(d, 0, 1, 1, 2)
    return args(x, weight, bias, stride=stride, padding=padding, dilation=dilation, groups=groups)


def taps(x, kernel, stride, padding, dilation=(1, 1), ceil_mode=False, fill=0, beyond=0):
    """For each tap of the kernel, what it reads at every place of the result. The padding holds
    `fill`, and what a last window reaches past that holds `beyond`."""
    counts = []
    for size, k, step, pad, gap in zip(x.shape[-2:], kernel, stride, padding, dilation):
        room = size + 2 * pad - (k - 1) * gap - 1
        count = (room + ceil_mode * (step - 1)) // step + 1
        counts.append(count - (ceil_mode and (count - 1) * step >= size + pad))
    none = [(0, 0)] * (x.ndim - 2)
    x = np.pad(x, none + [(pad, pad) for pad in padding], constant_values=fill)
    x = np.pad(x, none + [(0, step) for step in stride], constant_values=beyond)
    for i, j in product(*map(range, kernel)):
        strided = x[..., i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]]
        yield strided[..., : counts[0], : counts[1]]


def conv2d(x, weight, bias, stride, padding, dilation, groups):
    outputs, inputs, *kernel = weight.shape
    result = 0
    for (i, j), tap in zip(np.ndindex(*kernel), taps(x, kernel, stride, padding, dilation)):
        *batch, _, height, width = tap.shape
        columns = tap.reshape(*batch, groups, inputs, height * width)
        mixed = weight[..., i, j].reshape(groups, -1, inputs) @ columns
        result = result + mixed.reshape(*batch, outputs, height, width)
    return result if bias is None else result + bias[:, None, None]


def pooling(d, **options):
    kernel = pair(d, 1, 2, 2, 3)
    reach = [(k - 1) * gap for k, gap in zip(kernel, options.get("dilation", (1, 1)))]
    channels = d.integer(1, 2 if d.extent in ("single", "empty", "small") else 40)
    padding = tuple(d.integer(0, k // 2) for k in kernel)
    stride = d.choice(None, pair(d, 1, 2, 3))
    x = image(d, channels, reach)
    return args(x, kernel, stride=stride, padding=padding, ceil_mode=d.flag(), **options)


def max_pool2d(x, kernel, stride, **options):
    least = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return np.max(list(taps(x, kernel, stride or kernel, fill=least, beyond=least, **options)), 0)


def avg_pool2d(x, kernel, stride, count_include_pad, **options):
    stride = stride or kernel
    counts = taps(np.ones(x.shape[-2:]), kernel, stride, fill=count_include_pad, **options)
    return sum(taps(x, kernel, stride, **options)) / sum(counts)


ROWS = [
    Op("matmul", NUMERIC, matmul, error=RUNNING),
    Op("matmul real with complex", COMPLEX, matmul_real_with_complex, error=RUNNING,
       all_dtypes=False),
    Op("Tensor.__imatmul__", NUMERIC, by_square, operator.imatmul, RUNNING, writes=True),
    Op("F.linear", NUMERIC, linear, lambda x, w, b: x @ w.T if b is None else x @ w.T + b, RUNNING),
    Op("tensordot", NUMERIC, tensordot, error=RUNNING),
    Op("vecdot", NUMERIC, vecdot, error=SUMMED),
    Op("outer", NUMERIC, lambda d: args(*(d.tensor((n,)) for n in d.shape(2, 2))), error=ROUNDED),
    Op("F.conv2d", INEXACT, convolution, conv2d, RUNNING),
    Op("F.max_pool2d", REAL, lambda d: pooling(d, dilation=pair(d, 1, 1, 2)), max_pool2d),
    Op("F.avg_pool2d", FLOAT, lambda d: pooling(d, count_include_pad=d.flag()),
       avg_pool2d, SUMMED),
]  # fmt: skip
