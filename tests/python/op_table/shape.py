"""Rows for views, copies, joining and splitting."""

from math import prod

import numpy as np

from .dtypes import ANY, COMPLEX
from .row import Op, args


def one(least=0):
    return lambda d: args(d.tensor(d.shape(least)))


def reshape(d):
    x = d.tensor()
    sizes = [x.shape[axis] for axis in d.choice(d.order(len(x.shape)), range(len(x.shape)))]
    cut = d.integer(0, len(sizes))
    sizes = d.choice(sizes, [prod(sizes[:cut]), *sizes[cut:]], [*sizes[:cut], prod(sizes[cut:])])
    if sizes and 0 not in sizes and d.flag():
        sizes[d.axis(sizes)] = -1
    return args(x, tuple(sizes))


def flatten(d):
    shape = d.shape(1)
    start = d.integer(0, len(shape) - 1)
    return args(d.tensor(shape), start, d.choice(-1, d.integer(start, len(shape) - 1)))


def flattened(x, start, end):
    end = end % x.ndim + 1
    return x.reshape(*x.shape[:start], prod(x.shape[start:end]), *x.shape[end:])


def permute_dims(d):
    x = d.tensor()
    return args(x, d.axes(x.shape, len(x.shape)))


def swapaxes(d):
    shape = d.shape(1)
    return args(d.tensor(shape), d.axis(shape), d.axis(shape))


def moveaxis(d):
    x = d.tensor()
    source = d.axes(x.shape)
    return args(x, source, d.axes(x.shape, len(source)))


def squeeze(d):
    shape = list(d.shape(1))
    axes = d.axes(shape)
    for axis in axes:
        shape[axis] = 1
    return args(d.tensor(tuple(shape)), axis=axes)


def expand_dims(d):
    shape, count = d.shape(), d.integer(1, 2)
    return args(d.tensor(shape), axis=d.axes(range(len(shape) + count), count))


def unsqueeze(d):
    x = d.tensor()
    return args(x, d.axis((*x.shape, 1)))


def broadcast_to(d):
    shape = d.shape()
    return args(d.tensor(d.shrunk(shape)), shape)


def narrow(d):
    shape = d.shape(1)
    axis = d.axis(shape)
    start = d.integer(0, shape[axis])
    return args(d.tensor(shape), axis, start, d.integer(0, shape[axis] - start))


def flip(d):
    x = d.tensor()
    return args(x, axis=d.some_axes(x.shape))


def diagonal(d):
    shape = d.shape(2)
    axis1, axis2 = d.axes(shape, 2)
    return args(d.tensor(shape), offset=d.integer(-2, 2), axis1=axis1, axis2=axis2)


def windows(d):
    shape = d.shape(1)
    axis = d.axis(shape)
    return args(d.tensor(shape), d.integer(1, min(max(shape[axis], 1), 3)), axis=axis)


def unfold(d):
    (x, size), named = windows(d)
    return args(x, named["axis"], size, d.integer(1, 4))


def unfolded(x, axis, size, step):
    every = np.lib.stride_tricks.sliding_window_view(x, size, axis)
    return np.take(every, range(0, x.shape[axis] - size + 1, step), axis % x.ndim)


def select(d):
    x, axis = cut_into(d, lambda size: max(size, 1))
    return args(x, axis, d.integer(-x.shape[axis], x.shape[axis] - 1))


def with_unit_axis(d):
    x = d.tensor()
    return args(x, (1, *x.shape))


def set_value(d):
    x = d.target()
    return args(x, d.tensor(x.shape))


def pairs(x):
    return np.stack([x.real, x.imag], axis=-1)


def copy_from(d):
    x = d.target()
    return args(x, d.tensor(d.shrunk(x.shape)))


def concat(d):
    shape = list(d.shape(1))
    axis, parts = d.axis(shape), []
    for _ in range(d.integer(1, 4)):
        parts.append(d.tensor(tuple(shape)))
        shape[axis] = d.integer(0, shape[axis] + 1)
    return args(parts, axis=axis)


def stack(d):
    shape = d.shape(0, 3)
    return args([d.tensor(shape) for _ in range(d.integer(1, 3))], axis=d.axis((*shape, 1)))


def cut_into(d, size):
    """A tensor and one of its axes, which is `size(its drawn size)` long."""
    shape = list(d.shape(1))
    axis = d.axis(shape)
    shape[axis] = size(shape[axis])
    return d.tensor(tuple(shape)), axis


def unstack(d):
    x, axis = cut_into(d, lambda size: min(size, 5))
    return args(x, axis=axis)


def split(d):
    sections = d.integer(1, 3)
    x, axis = cut_into(d, lambda size: size * sections)
    indices = sorted(d.integer(0, x.shape[axis] + 1) for _ in range(2))
    return args(x, d.choice(sections, indices), axis=axis)


def split_with_sizes(d):
    x, axis = cut_into(d, lambda size: size + 1)
    first = d.integer(0, x.shape[axis] - 1)
    return args(x, (first, 1, x.shape[axis] - first - 1), axis=axis)


def chunk(d):
    x, axis = cut_into(d, lambda size: max(size, 1))
    return args(x, d.integer(1, 4), axis=axis)


def chunks(x, count, axis):
    size = -(-x.shape[axis] // count)
    return np.split(x, range(size, x.shape[axis], size), axis)


def repeat(d):
    shape = d.shape(1)
    return args(d.tensor(shape), d.integer(0, 3), axis=d.choice(None, d.axis(shape)))


def repeat_each(d):
    shape = d.shape(1)
    axis = d.axis(shape)
    return args(d.tensor(shape), d.between((shape[axis],), 0, 3, "int64"), axis=axis)


def tile(d):
    return args(d.tensor(), tuple(d.choice(1, 1, 2, 2, 0) for _ in range(d.integer(0, 3))))


def roll(d):
    shape = d.shape(1)
    axes = d.axes(shape, d.integer(1, len(shape)))
    if d.flag():
        return args(d.tensor(shape), tuple(d.integer(-9, 9) for _ in axes), axis=axes)
    return args(d.tensor(shape), d.integer(-9, 9), axis=d.choice(None, axes))


def pad(d):
    shape = d.shape(1, 3)
    most = 4 if prod(shape) < 1000 else 1
    widths = tuple((d.integer(0, most), d.integer(0, most)) for _ in shape)
    mode = d.choice("constant", "edge", "reflect", "symmetric", "wrap")
    value = {"constant_values": d.number()} if mode == "constant" else {}
    return args(d.tensor(shape), d.choice(widths, widths, 1), mode=mode, **value)


def triangle(d):
    return args(d.tensor(d.shape(2)), k=d.integer(-2, 2))


def meshgrid(d):
    return args(*(d.tensor((size,)) for size in d.shape(1, 3)), indexing=d.choice("xy", "ij"))


ROWS = [
    Op("reshape", ANY, reshape),
    Op("flatten", ANY, flatten, flattened),
    Op("ravel", ANY, one(0)),
    Op("permute_dims", ANY, permute_dims, view=True),
    Op("swapaxes", ANY, swapaxes, view=True),
    Op("matrix_transpose", ANY, one(2), view=True),
    Op("moveaxis", ANY, moveaxis, view=True),
    Op("squeeze", ANY, squeeze, view=True),
    Op("expand_dims", ANY, expand_dims, view=True),
    Op("unsqueeze", ANY, unsqueeze, np.expand_dims, view=True),
    Op("broadcast_to", ANY, broadcast_to, view=True),
    Op("broadcast_arrays", ANY, lambda d: args(*map(d.tensor, d.broadcastable(3)))),
    Op("narrow", ANY, narrow,
       lambda x, axis, start, length: np.take(x, np.arange(start, start + length), axis),
       view=True),
    Op("flip", ANY, flip, view=True),
    Op("diagonal", ANY, diagonal, view=True),
    Op("sliding_window_view", ANY, windows, np.lib.stride_tricks.sliding_window_view, view=True),
    Op("conj", ANY, one(), lambda x: x.conj(), view=True),
    Op("real", ANY, one(), view=True),
    Op("imag", COMPLEX, one()),
    Op("view_as_real", COMPLEX, one(), pairs),
    Op("complex_from_pairs", ("float32", "float64"), lambda d: args(d.tensor((*d.shape(), 2))),
       lambda x: x[..., 0] + 1j * x[..., 1]),
    Op("detach", ANY, one(), np.copy, view=True, differentiable=False),
    Op("select", ANY, select, lambda x, axis, index: np.take(x, index, axis), view=True),
    Op("Tensor.T", ANY, one(), np.transpose, call=lambda x: x.T, view=True),
    Op("Tensor.mT", ANY, one(2), np.matrix_transpose, call=lambda x: x.mT, view=True),
    Op("Tensor.view", ANY, with_unit_axis, np.reshape, view=True),
    Op("Tensor.expand", ANY, broadcast_to, np.broadcast_to, view=True),
    Op("Tensor.unfold", ANY, unfold, unfolded, view=True),
    Op("Tensor.set_value", ANY, set_value, np.copyto, writes=True, differentiable=False),
    Op("copy", ANY, one()),
    Op("Tensor.contiguous", ANY, one(), np.copy),
    Op("Tensor.copy_from", ANY, copy_from, np.copyto, writes=True),
    Op("concat", ANY, concat),
    Op("stack", ANY, stack),
    Op("unstack", ANY, unstack),
    Op("split", ANY, split, view=True),
    Op("split_with_sizes", ANY, split_with_sizes,
       lambda x, sizes, axis: np.split(x, np.cumsum(sizes[:-1]), axis), view=True),
    Op("chunk", ANY, chunk, chunks, view=True),
    Op("repeat", ANY, repeat),
    Op("repeat each its own count", ANY, repeat_each, dynamic=True),
    Op("tile", ANY, tile),
    Op("roll", ANY, roll),
    Op("pad", ANY, pad),
    Op("tril", ANY, triangle),
    Op("triu", ANY, triangle),
    Op("meshgrid", ANY, meshgrid),
]  # fmt: skip
