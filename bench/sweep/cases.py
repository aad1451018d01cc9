"""The sweep's cases: the rows of the tests' op table, drawn at the sweep's sizes and layouts."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import count, cycle, product
from math import isqrt, log2, prod
from typing import Any, TypeAlias

import numpy as np

import op_table
from op_table import random
from op_table.draw import Draw, Operand
from op_table.dtypes import COMPLEX, INEXACT
from op_table.row import Case, Op

Ints: TypeAlias = tuple[int, ...]

SIZES = {"tiny": 16, "cache": 1 << 16, "large": 1 << 22}
LAYOUTS = ("dense", "transposed", "strided", "broadcast")
DTYPES = {
    "f32": ("float32",),
    "f64": ("float64",),
    "bf16": ("bfloat16",),
    "f16": ("float16",),
    "complex": COMPLEX,
    "integer": ("int64", "int64", "int32", "int32", "int16", "uint8", "bool"),
}
LARGE_CASES = 2  # of each op: they take most of a run's time
# The choices of batch, and least and greatest size, for the matrices of linalg.
MATRICES: dict[str, list[tuple[Ints, int, int]]] = {
    "tiny": [((), 2, 4)],
    "cache": [((), 40, 70), ((200,), 3, 6), ((12,), 11, 20)],
    "large": [((), 150, 260), ((8000,), 3, 4), ((100,), 17, 33)],
}
# 16-bit floats travel as f32, and each library rounds them.
CARRIERS = {"float16": "float32", "bfloat16": "float32"}

TABLES = {family.__name__.split(".")[-1]: family.ROWS for family in op_table.FAMILIES}
TABLES["random"] = [
    Op(row.name, row.dtypes, row.arguments, differentiable="dropout" in row.name)
    for row in random.ROWS
]
OPS = {op.name: op for rows in TABLES.values() for op in rows}
TABLE_OF = {op.name: table for table, rows in TABLES.items() for op in rows}


class LazyOperand(Operand):
    """Its values are drawn when first needed, since rows draw operands that they then drop."""

    shape: Ints = ()

    def __init__(
        self, shape: Ints, sample: Callable[[Ints], Any], dtype: str, order: Ints, steps: Ints
    ) -> None:
        self.__dict__.update(shape=shape, sample=sample, dtype=dtype, order=order, steps=steps)

    @cached_property
    def values(self) -> np.ndarray:
        drawn = self.sample(self.shape)
        first = tuple(slice(None) if step else slice(1) for step in self.steps)
        carried = np.asarray(drawn)[first].astype(CARRIERS.get(self.dtype, self.dtype), copy=False)
        return np.broadcast_to(carried, self.shape)

    @property
    def layout(self) -> str:
        if self.order != tuple(sorted(self.order)):
            return "transposed"
        return "broadcast" if 0 in self.steps else "strided" if 2 in self.steps else "dense"

    def __repr__(self) -> str:
        remark = {"dense": "", "transposed": f" order{self.order}"}
        text = f"{self.dtype}{list(self.shape)}{remark.get(self.layout, f' steps{self.steps}')}"
        return text.replace(", ", ",")


@cache
def prime_from(least: int) -> int:
    return next(n for n in count(max(least, 2)) if all(n % k for k in range(2, isqrt(n) + 1)))


class SweepDraw(Draw):
    """Draws what every library takes: no empty lists of axes, and indices from 0 in int64."""

    def __init__(self, rng: np.random.Generator, dtype: str, size: str, layout: str) -> None:
        extent = {"tiny": "small", "cache": "tiles", "large": "threads"}[size]
        super().__init__(rng, dtype, extent, layout)
        self.size = size
        self.style = self.choice("powers of two", "primes", "primes", "any", "last axis of 3")
        self.largest_integer = self.choice(100, 1 << 30)

    def shape(self, least: int = 0, most: int = 4, work: float = 1, empty: bool = True) -> Ints:
        fewest = 2 if self.layout != "dense" or self.style == "last axis of 3" else 1
        rank = self.integer(min(max(least, fewest), most), most)
        last = [3] if self.style == "last axis of 3" and rank > 1 else []
        left = SIZES[self.size] * work / prod(last)
        sizes: list[int] = []
        for axes_left in range(rank - len(last), 0, -1):
            share = self.rng.beta(3, 3 * (axes_left - 1)) if axes_left > 1 else 1
            sizes.append(self.styled(max(left, 1) ** share))
            left /= sizes[-1]
        return (*sizes, *last)

    def styled(self, size: float) -> int:
        if self.style == "powers of two":
            return 1 << round(log2(size))
        return prime_from(int(size)) if self.style == "primes" else round(size)

    def matrices(self) -> tuple[Ints, int, int]:
        batch, least, most = self.choice(*MATRICES[self.size])
        return batch, self.integer(least, most), self.integer(least, most)

    def shrunk(self, shape: Ints) -> Ints:
        return super().shrunk(shape) if self.layout == "broadcast" else tuple(shape)

    def axes(self, shape: Ints, count: int | None = None) -> Ints:
        return super().axes(shape, self.integer(1, len(shape)) if count is None else count)

    def operand(
        self,
        shape: Ints,
        sample: Callable[[Ints], Any],
        dtype: str | None = None,
        broadcast: bool = True,
    ) -> LazyOperand:
        order, steps = list(range(len(shape))), [1] * len(shape)
        long = [axis for axis, size in enumerate(shape) if size > 1]
        layout = self.choice("dense", self.layout, self.layout)
        if layout == "transposed" and len(long) > 1:
            order.insert(self.choice(*long[:-1]), order.pop(long[-1]))
        elif layout == "strided" and long:
            steps[self.choice(long[-1], self.choice(*long))] = 2
        elif layout == "broadcast" and long and broadcast:
            steps[self.choice(*long)] = 0
        return LazyOperand(tuple(shape), sample, dtype or self.dtype, tuple(order), tuple(steps))

    def floats(self, shape: Ints, low: float, high: float) -> np.ndarray:
        values = np.asarray(self.rng.random(shape, np.float32))
        values *= high - low
        values += low
        return values

    def integers(self, shape: Ints, dtype: str) -> np.ndarray:
        """Never 0, by which PyTorch refuses to divide."""
        return self.rng.integers(1, min(self.largest_integer, np.iinfo(dtype).max), shape, dtype)

    def values(self, shape: Ints, dtype: str, low: float = -3, high: float = 3) -> np.ndarray:
        if high > 100:  # for casts, which peers do not saturate
            low, high = 0, 100
        if dtype in COMPLEX:
            low, high = (low, high) if high == 100 else (-2, 2)
            return self.floats((*shape, 2), low, high).view(np.complex64)[..., 0]
        return super().values(shape, dtype, low, high)

    def between(self, shape: Ints, low: float, high: float, dtype: str | None = None) -> np.ndarray:
        return super().between(shape, low, high, dtype or "int64")

    def indices(self, shape: Ints, size: int) -> np.ndarray:
        return self.between(shape, 0, size - 1)


@dataclass(frozen=True)
class Point:
    """What fixes a case."""

    op: str
    size: str
    dtype: str  # a key of DTYPES
    layout: str
    seed: int

    def draw(self) -> Case:
        """A case whose largest operand has the layout, if the op has any use for that."""
        op, rng = OPS[self.op], generator(self.seed, self.op, self.size, self.dtype, self.layout)
        dtypes = [dtype for dtype in DTYPES[self.dtype] if dtype in op.dtypes]
        dtype = dtypes[rng.integers(len(dtypes))]
        drawn = []
        for _ in range(8):
            case = Case(op, SweepDraw(rng, dtype, self.size, self.layout))
            largest = max(case.operands, key=lambda x: prod(x.shape), default=None)
            fits = not largest or prod(largest.shape) <= max(2.5 * SIZES[self.size], 2000)
            drawn.append((fits, not largest or largest.layout == self.layout, case))
            if all(drawn[-1]):
                break
        return max(drawn, key=lambda entry: entry[:2])[-1]


def generator(seed: int, *names: str) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(" ".join(names).encode())])


def dtypes_of(op: str) -> list[str]:
    return [name for name, dtypes in DTYPES.items() if set(dtypes) & set(OPS[op].dtypes)]


def every_point(op: str, seed: int) -> list[Point]:
    return [Point(op, *rest, seed) for rest in product(SIZES, dtypes_of(op), LAYOUTS)]


def covering_points(op: str, seed: int) -> list[Point]:
    """Each dtype and layout at both smaller sizes, and a few large cases, the first in f32."""
    rng, points = generator(seed, op), []
    for size in SIZES:
        dtypes, layouts = rng.permutation(dtypes_of(op)).tolist(), rng.permutation(LAYOUTS).tolist()
        wanted = max(len(dtypes), len(layouts))
        if size == "large":
            wanted, dtypes = LARGE_CASES, sorted(dtypes, key=lambda name: name != "f32")
        pairs = zip(range(wanted), cycle(dtypes), cycle(layouts))
        points += [Point(op, size, dtype, layout, seed) for _, dtype, layout in pairs]
    return points


def differentiated(case: Case) -> list[int]:
    """The places of the operands that a backward pass gives gradients."""
    positional, named = case.arguments
    # PyTorch refuses the gradients of a loss's weights, and of running statistics.
    fixed = list(named.values()) if TABLE_OF[case.op.name] == "losses" else []
    fixed += positional[1:3] if case.op.path == "F.batch_norm" else []
    floating = [i for i, x in enumerate(case.operands) if x.dtype in INEXACT and x not in fixed]
    return floating if case.op.differentiable else []
