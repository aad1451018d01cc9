"""Random shapes, values and layouts for the arguments of an op."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import tenon as tn

from .dtypes import BOOL, COMPLEX, INTEGER, rounded, to_tensor, wide

# About how many elements a shape has. The last three pass the ends of a vector, the ends of a
# tile, and the size at which threads start.
EXTENTS = {"single": 1, "empty": 12, "small": 24, "vectors": 150, "tiles": 6000, "threads": 140_000}
# Each extent's batch, and its least and greatest size. "tiles" is past the kernels for small
# matrices, and "threads" fills them.
MATRICES = {
    "single": ([()], 1, 1),
    "empty": ([(0,), (2,), ()], 0, 3),
    "small": ([(), (2,), (2, 1)], 2, 4),
    "vectors": ([(19,), (), (3, 3)], 3, 7),
    "tiles": ([(), (3,)], 9, 14),
    "threads": ([(150,)], 2, 4),
}
LAYOUTS = ("dense", "transposed", "sliced", "reversed", "broadcast", "column-major", "mixed")


@dataclass(frozen=True, eq=False)
class Operand:
    """A tensor argument: its values, and how they lie in memory."""

    values: np.ndarray
    dtype: str
    order: tuple[int, ...]  # the axes, from the slowest in memory
    steps: tuple[int, ...]  # through a dense block, for each axis; 0 broadcasts
    conjugated: bool
    sample: Any  # draws other values that the argument could have

    def __repr__(self):
        return (
            f"{self.dtype}{list(self.values.shape)}(order={self.order}, steps={self.steps}"
            f"{', conjugated' * self.conjugated})"
        )

    @property
    def shape(self):
        return self.values.shape

    def holding(self, values):
        return replace(self, values=np.asarray(values))

    def tensor(self, device=None):
        """A view with this layout. The storage around its elements holds NaN or ones."""
        sizes = [min(n, 1) if step == 0 else n for n, step in zip(self.shape, self.steps)]
        window = [slice(1, None, s) if s > 1 else slice(None, None, s or 1) for s in self.steps]
        filler = np.nan if self.values.dtype.kind in "fc" else 1
        block_shape = [n * max(abs(step), 1) for n, step in zip(sizes, self.steps)]
        block = np.full(block_shape, filler, wide(self.dtype))
        values = self.values[tuple(map(slice, sizes))]
        block[tuple(window)] = np.conj(values) if self.conjugated else values

        view = to_tensor(block.transpose(self.order), self.dtype, device)
        view = tn.permute_dims(view, tuple(np.argsort(self.order).tolist()))[tuple(window)]
        view = tn.broadcast_to(view, self.shape) if 0 in self.steps else view
        return tn.conj(view) if self.conjugated else view


class Draw:
    """The source of one case. With `smooth`, values avoid ties, zeros and broadcasts."""

    def __init__(self, rng, dtype, extent, layout, smooth=False):
        self.rng, self.dtype, self.extent = rng, dtype, extent
        self.layout, self.smooth = layout, smooth

    def integer(self, low, high):
        """From `low` to `high`, both included."""
        return int(self.rng.integers(low, high + 1))

    def choice(self, *options):
        return options[self.integer(0, len(options) - 1)]

    def flag(self):
        return self.choice(False, True)

    def order(self, count):
        return tuple(self.rng.permutation(count).tolist())

    def number(self):
        """A Python number that the dtype holds exactly."""
        if self.dtype in BOOL + INTEGER:
            return self.flag() if self.dtype in BOOL else self.integer(0, 100)
        value = self.integer(-20, 20) / 4
        return complex(value, 1.5) if self.dtype in COMPLEX else value

    def shape(self, least=0, most=4, work=1, empty=True):
        """A shape of `least` to `most` axes. Large ones have `work` times the usual elements."""
        if self.extent == "single":
            return (1,) * least
        rank, count = self.integer(min(max(least, 1), most), most), EXTENTS[self.extent]
        if rank == 0:
            return ()
        count *= (work if count > 100 else min(work, 3)) * self.rng.uniform(1, 1.5)
        shares = self.rng.dirichlet([2 if count < 100 else 1] * rank)
        sizes = [round(count**share) for share in shares]
        if self.extent == "empty" and empty:
            sizes[self.integer(0, rank - 1)] = 0
        return tuple(sizes)

    def matrices(self):
        """The batch shape, rows and columns of matrices to factor."""
        batches, least, most = MATRICES[self.extent]
        batch, m, n = self.choice(*batches), self.integer(least, most), self.integer(least, most)
        return batch, 0 if self.extent == "empty" and 0 not in batch else m, n

    def shrunk(self, shape):
        """A shape that broadcasts to `shape`."""
        kept = shape[self.choice(0, 0, self.integer(0, len(shape))) :]
        return tuple(self.choice(size, size, size, 1) for size in kept)

    def broadcastable(self, count):
        shape = self.shape()
        shapes = [shape] + [self.choice(shape, self.shrunk(shape)) for _ in range(count - 1)]
        return [shapes[i] for i in self.order(count)]

    def axis(self, shape):
        return self.integer(-len(shape), len(shape) - 1)

    def axes(self, shape, count=None):
        count = self.integer(0, len(shape)) if count is None else count
        return tuple(axis - len(shape) * self.flag() for axis in self.order(len(shape))[:count])

    def some_axes(self, shape):
        """None, one axis or several."""
        return self.choice(None, self.axes(shape), self.axis(shape) if shape else ())

    def operand(self, shape, sample, dtype=None, broadcast=True):
        """An argument whose values come from `sample(shape)`."""
        dtype, rank = dtype or self.dtype, len(shape)
        layout = self.layout if self.layout != "mixed" else self.choice(*LAYOUTS)
        order = self.order(rank) if layout in ("transposed", "mixed") else tuple(range(rank))
        order = order[::-1] if layout == "column-major" else order
        choices = {"sliced": (1, 2), "reversed": (1, -1, -1), "mixed": (1, 1, -1, 2, -2, 0)}
        steps = (1, 0) if layout == "broadcast" else choices.get(layout, (1,))
        steps = [step for step in steps if step or (broadcast and not self.smooth)]
        steps = tuple(self.choice(*steps) for _ in shape)

        def values():
            drawn = rounded(sample(tuple(shape)), dtype)
            first = tuple(slice(None) if step else slice(1) for step in steps)
            return np.broadcast_to(drawn[first], shape)

        conjugated = dtype in COMPLEX and layout != "dense" and self.flag()
        return Operand(values(), dtype, order, steps, conjugated, values)

    def floats(self, shape, low, high):
        values = self.rng.uniform(low, high, shape)
        if self.smooth:
            return np.where(np.abs(values) < 0.1, values + 0.25, values)
        tied = np.clip(np.round(values * 2) / 2, low, high)
        return np.where(self.rng.random(shape) < 0.3, tied, values)

    def integers(self, shape, dtype):
        """Half are small, and the others anywhere in the dtype's range or at its ends."""
        limits = np.iinfo(dtype)
        anywhere = self.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        common = np.array([*range(max(limits.min, -6), 7), limits.min, limits.max], dtype)
        return np.where(self.rng.random(shape) < 0.6, self.rng.choice(common, shape), anywhere)

    def values(self, shape, dtype, low=-3, high=3):
        if dtype in BOOL:
            return self.rng.random(shape) < 0.5
        if dtype in INTEGER:
            return self.integers(shape, dtype)
        if dtype in COMPLEX:
            # No part is exactly 0, which keeps them off the poles and branch cuts.
            return self.floats(shape, -2, 2) + 1j * self.floats(shape, -2, 2) + (1 + 1j) / 64
        return self.floats(shape, low, high)

    def tensor(self, shape=None, within=(-3, 3), dtype=None, broadcast=True):
        """An argument of the case's dtype. `within` bounds real floating-point values."""
        shape, dtype = self.shape() if shape is None else shape, dtype or self.dtype
        return self.operand(shape, lambda s: self.values(s, dtype, *within), dtype, broadcast)

    def target(self, shape=None, **options):
        """An argument that can be written."""
        return self.tensor(shape, broadcast=False, **options)

    def sparse(self, shape=None):
        """An argument with zeros: a few, half or nearly all."""
        kept = self.choice(0.03, 0.5, 0.97)
        shape = self.shape() if shape is None else shape
        return self.operand(
            shape, lambda s: self.values(s, self.dtype) * (self.rng.random(s) < kept)
        )

    def mask(self, shape):
        return self.tensor(shape, dtype="bool")

    def between(self, shape, low, high, dtype=None):
        """Integers from `low` to `high`, of `dtype` or of some integer dtype that holds them."""
        fitting = [t for t in INTEGER if np.iinfo(t).min <= low and high <= np.iinfo(t).max]
        dtype = dtype or self.choice("int64", self.choice(*fitting))
        return self.operand(shape, lambda s: self.rng.integers(low, max(low, high) + 1, s), dtype)

    def indices(self, shape, size):
        """Indices into an axis of `size`, perhaps negative too."""
        return self.between(shape, self.choice(0, -size), size - 1)
