"""Rows for indexing, gathering and scattering."""

import operator
from functools import partial

import numpy as np

from .draw import Operand
from .dtypes import ANY, FLOAT, ORDERED
from .row import IN_ORDER, Op, args


def basic_item(d, size):
    def bound():
        return d.choice(None, None, d.integer(-size - 1, size + 1))

    if size and d.integer(0, 3) == 0:
        return d.integer(-size, size - 1)
    return slice(bound(), bound(), d.choice(None, None, 2, -1, -3))


def key_of(d, shape, kind):
    """Integers, slices, None and ..., with integer arrays or a mask if `kind` says so."""
    items = [basic_item(d, size) for size in shape]
    if kind == "arrays":
        axes = d.axes(shape, d.integer(1, len(shape)))
        common = (d.integer(1, 3), min(max(shape[axes[0]], 2), 300))[d.integer(0, 1) :]
        for axis in axes:
            items[axis] = d.indices(d.shrunk(common) if shape[axis] else (0, 1, 1), shape[axis])
    elif kind == "mask":
        start = d.integer(0, len(shape) - 1)
        end = d.integer(start + 1, len(shape))
        items[start:end] = [d.mask(shape[start:end])]
    place = d.integer(0, len(items))
    if place < len(items) and isinstance(items[place], slice) and d.flag():
        items[place] = ...
    if d.flag():
        items.insert(d.integer(0, len(items)), None)
    return tuple(items)


def read(kind):
    def arguments(d):
        shape = d.shape(kind != "basic")
        return args(d.tensor(shape), key_of(d, shape, kind))

    return arguments


def write(kind):
    def arguments(d):
        shape = d.shape(kind != "basic")
        key = key_of(d, shape, kind)
        chosen = np.empty(shape, bool)[
            tuple(k.values if isinstance(k, Operand) else k for k in key)
        ]
        return args(
            d.target(shape), key, d.choice(d.number(), *[d.tensor(d.shrunk(chosen.shape))] * 3)
        )

    return arguments


def write_in_order(x, key, values):
    """Of several writes to one element the last wins, which NumPy does not promise."""
    places = np.arange(x.size).reshape(x.shape)[key]
    flat, source = x.flatten(), np.broadcast_to(values, np.shape(places)).ravel()
    targets, from_end = np.unique(np.ravel(places)[::-1], return_index=True)
    flat[targets] = source[::-1][from_end]
    x[...] = flat.reshape(x.shape)


def resized(shape, axis, size):
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


def picks(d):
    """A shape, one of its axes, and how many entries to pick along that."""
    shape = d.shape(1)
    axis = d.axis(shape)
    return shape, axis, d.integer(1, 2 * shape[axis]) if shape[axis] else 0


def take(d):
    shape, axis, count = picks(d)
    return args(d.tensor(shape), d.indices(d.choice((count,), (count, 2)), shape[axis]), axis=axis)


def embedding(d):
    *batch, rows, width = d.shape(2, 4)
    return args(d.indices((*batch, 2 * rows), rows), d.tensor((rows, width)))


def index_add(d):
    shape, axis, count = picks(d)
    source = d.tensor(resized(shape, axis, count))
    return args(d.tensor(shape), axis, d.indices((count,), shape[axis]), source)


def added_at(x, axis, indices, source):
    np.add.at(np.moveaxis(x, axis, 0), indices.astype(int), np.moveaxis(source, axis, 0))
    return x


def take_along_axis(d):
    shape, axis, count = picks(d)
    x, indices = ([d.choice(size, size, 1) for size in shape] for _ in range(2))
    indices = d.indices(resized(indices, axis, count), shape[axis])
    return args(d.tensor(resized(x, axis, shape[axis])), indices, axis=axis)


def gather_arguments(d):
    shape, axis, count = picks(d)
    others = [d.choice(size, size, max(size - 1, min(size, 1))) for size in shape]
    return args(d.tensor(shape), axis, d.indices(resized(others, axis, count), shape[axis]))


def scatter_arguments(d):
    (x, axis, indices), _ = gather_arguments(d)
    source = d.choice(
        indices.shape,
        indices.shape,
        tuple(size + 1 for size in indices.shape[:1]) + indices.shape[1:],
    )
    return args(x, axis, indices, d.tensor(source))


def positions(axis, indices):
    grid = list(np.indices(indices.shape))
    grid[axis] = indices.astype(int)
    return tuple(grid)


def scatter_by(combine):
    def reference(x, axis, indices, source):
        combine(x, positions(axis, indices), source[tuple(map(slice, indices.shape))])
        return x

    return reference


def masked_select(d):
    x, mask = d.broadcastable(2)
    return args(d.tensor(x), d.mask(mask))


def masked_fill(d):
    x = d.tensor()
    return args(x, d.mask(d.shrunk(x.shape)), d.number())


getitem = partial(Op, dtypes=ANY, reference=operator.getitem)
setitem = partial(Op, dtypes=ANY, reference=write_in_order, writes=True)

ROWS = [
    getitem("Tensor.__getitem__ basic", arguments=read("basic"), view=True),
    getitem("Tensor.__getitem__ arrays", arguments=read("arrays")),
    getitem("Tensor.__getitem__ mask", arguments=read("mask"), dynamic=True),
    setitem("Tensor.__setitem__ basic", arguments=write("basic")),
    setitem("Tensor.__setitem__ arrays", arguments=write("arrays")),
    setitem("Tensor.__setitem__ mask", arguments=write("mask"), dynamic=True),
    Op("take", ANY, take, lambda x, i, axis: x[(slice(None),) * (axis % x.ndim) + (i,)]),
    Op("index_select", ANY, lambda d: args(*index_add(d)[0][:3]),
       lambda x, axis, indices: np.take(x, indices.astype(int), axis)),
    Op("F.embedding", FLOAT, embedding, lambda indices, table: table[indices], all_dtypes=False),
    Op("index_add", ANY, index_add, added_at, IN_ORDER),
    Op("take_along_axis", ANY, take_along_axis),
    Op("gather", ANY, gather_arguments, lambda x, axis, indices: x[positions(axis, indices)]),
    Op("scatter", ANY, scatter_arguments, scatter_by(write_in_order)),
    Op("scatter_add", ANY, scatter_arguments, scatter_by(np.add.at), IN_ORDER),
    Op("scatter_max", ORDERED, scatter_arguments, scatter_by(np.maximum.at)),
    Op("masked_select", ANY, masked_select,
       lambda x, mask: operator.getitem(*np.broadcast_arrays(x, mask)), dynamic=True),
    Op("masked_fill", ANY, masked_fill,
       lambda x, mask, value: np.where(mask, np.array(value, x.dtype), x)),
    Op("argwhere", ANY, lambda d: args(d.sparse()), dynamic=True),
    Op("nonzero", ANY, lambda d: args(d.sparse(d.shape(1))), dynamic=True),
]  # fmt: skip
