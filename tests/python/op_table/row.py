"""What a row of the table is, and the cases that are drawn from it."""

import zlib
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pytest

import tenon as tn
import tenon.nn.functional as F

from .draw import LAYOUTS, Draw, Operand
from .dtypes import (
    COMPLEX,
    EPSILON,
    INEXACT,
    SMALLEST,
    Under,
    name_of,
    real_part,
    rounded,
    to_numpy,
)

# How near a floating-point result must be.
EXACT = "equal"
ROUNDED = "each element within a few ULP"
SUMMED = "within a few ULP of the terms that were added up"
# The errors of a running sum mostly cancel, but add up where broadcasts make its terms alike.
RUNNING = "as a running sum of products, which is what a matrix kernel keeps"
IN_ORDER = "as a running sum, like that of NumPy's add.at"
FACTORED = "within a few ULP of the largest element, for each row of a well-conditioned matrix"
# A vector turns by the backward error over the gap to the next value, which is 1 / 2n of the norm.
# That error is 8 ULP, but up to 50 in LAPACK's f64 SVD, which the reference uses.
OVER_GAPS = "as the eigenvectors or singular vectors of a matrix whose values are evenly spread"

COMPLEX_OF = {"float32": "complex64", "float64": "complex128"}
WIDE = {"f": np.float64, "c": np.complex128}
EXTENDED = {"f": np.longdouble, "c": np.clongdouble}


def resolve(path):
    first, *rest = path.split(".")
    return reduce(getattr, rest, F if first == "F" else getattr(tn, first))


@dataclass
class Op:
    """`name` is under `tenon`, or starts with `F.` or `Tensor.`. A remark may follow it."""

    name: str
    dtypes: tuple[str, ...]
    arguments: Callable  # from a Draw to args(...)
    reference: Callable | None = None  # on NumPy arrays; by default NumPy's function of that name
    error: str = EXACT
    call: Callable | None = None  # by default the named function
    result: Callable | None = None  # from a case to its result's dtype, where the rule below fails
    differentiable: bool = True  # wherever operands and results are floating-point
    dynamic: bool = False  # the result's shape depends on the data
    writes: bool = False  # into the first argument, which is then the result
    view: bool = False  # the result shares the first argument's storage
    all_dtypes: bool = True  # it refuses the dtypes that are not listed
    in_torch: str | None = None  # for the sweep, a pointwise row's other name or formula in PyTorch

    def __repr__(self):
        return self.name

    @property
    def path(self):
        return self.name.split()[0]

    def function(self):
        return self.call or resolve(self.path)

    def cases(self, seed, dtypes, extents, smooth=False):
        """A case for each dtype and extent. They go through the layouts in turn."""
        for dtype in dtypes:
            rng = np.random.default_rng([seed, zlib.crc32(f"{self.name} {dtype}".encode())])
            for turn, extent in enumerate(extents, int(rng.integers(len(LAYOUTS)))):
                yield Case(self, Draw(rng, dtype, extent, LAYOUTS[turn % len(LAYOUTS)], smooth))


@dataclass(frozen=True)
class Dtype:
    """A dtype as an argument. The reference gets its name."""

    name: str


def args(*positional, **named):
    return positional, named


def substitute(tree, function):
    if isinstance(tree, tuple | list):
        return type(tree)(substitute(item, function) for item in tree)
    if isinstance(tree, dict):
        return {key: substitute(item, function) for key, item in tree.items()}
    return function(tree)


def as_tuple(result):
    return tuple(result) if isinstance(result, tuple | list) else (result,)


class Case:
    """One call of an op, as a function from its tensor arguments to a tuple of results."""

    def __init__(self, op, draw):
        self.op, self.draw, self.dtype = op, draw, draw.dtype
        self.arguments = op.arguments(draw)
        self.operands = []
        substitute(self.arguments, lambda a: isinstance(a, Operand) and self.operands.append(a))

    def filled(self, operands, dtype_of):
        supply = iter(operands)

        def fill(item):
            if isinstance(item, Dtype):
                return dtype_of(item.name)
            return next(supply) if isinstance(item, Operand) else item

        return substitute(self.arguments, fill)

    def tensors(self, device=None):
        return [operand.tensor(device) for operand in self.operands]

    def values(self):
        return [operand.values for operand in self.operands]

    def run(self, *tensors, function=None):
        positional, named = self.filled(tensors, lambda name: getattr(tn, name))
        # An op follows its operands, whatever the default device is.
        with tn.device("cpu" if tensors else Under.device):
            result = (function or self.op.function())(*positional, **named)
        result = tn.asarray(result, device=Under.device) if isinstance(result, bool) else result
        return as_tuple(positional[0] if self.op.writes else result)

    def run_pure(self, *tensors):
        """Like `run`, but a write goes to a copy."""
        return self.run(tn.copy(tensors[0]), *tensors[1:]) if self.op.writes else self.run(*tensors)

    def expect(self, *values):
        # NumPy's own sums lose digits, which a reference for f64 cannot spare.
        extend = self.op.error in (SUMMED, IN_ORDER) and real_part(self.dtype) == "float64"
        arrays = [np.array(v, EXTENDED.get(v.dtype.kind) if extend else None) for v in values]
        positional, named = self.filled(arrays, str)
        reference = self.op.reference or getattr(np, self.op.path.split(".")[-1])
        result = reference(*positional, **named)
        results = map(np.asarray, as_tuple(positional[0] if self.op.writes else result))
        return tuple(np.asarray(r, WIDE.get(r.dtype.kind)) for r in results)

    def expect_or_none(self):
        """The reference's results; None where it refuses an empty axis, as Tenon then must."""
        try:
            return self.expect(*self.values())
        except (ValueError, IndexError):
            if self.draw.extent == "empty":
                return None
            raise

    def result_dtype(self, expected):
        """The reference's dtype, at the case's precision or else the default one."""
        if self.op.result:
            return self.op.result(self)
        if expected.dtype.kind == "c":
            return self.dtype if self.dtype in COMPLEX else COMPLEX_OF[self.dtype]
        if expected.dtype.kind == "f":
            return real_part(self.dtype) if self.dtype in INEXACT else "float32"
        return expected.dtype.name

    def check(self, results, expected):
        assert len(results) == len(expected)
        for result, values in zip(results, expected):
            assert (name_of(result), result.device) == (self.result_dtype(values), Under.device)
            assert_near(result, values, self.op.error, *self.terms_and_drift(values.size or 1))

    def terms_and_drift(self, results):
        sizes = [operand.values.size for operand in self.operands]
        if self.op.error in (FACTORED, OVER_GAPS):
            rows = min(max(self.operands[0].shape[-2:], default=1), 16)
            backward = 50 if real_part(self.dtype) == "float64" else 8
            return 1, rows * (4 if self.op.error == FACTORED else 2 * backward)
        if self.op.error == RUNNING:
            terms = np.sqrt(sizes[0] * sizes[1] / results)
            length = min(terms, 512)  # a kernel starts afresh after so many
        else:
            terms = max(sizes, default=1) / results
            length = max(sizes) if self.op.error == IN_ORDER else 0
        alike = any(0 in operand.steps for operand in self.operands)
        return terms, length / 4 if alike else np.sqrt(length) / 2

    @contextmanager
    def named(self, remark=""):
        """Says which case failed."""
        try:
            yield
        except (Exception, pytest.fail.Exception) as error:
            call = f"{self.op.name} on {self.dtype} {self.arguments} {remark}"
            raise AssertionError(f"{error}\nin {call}") from error


def assert_near(tensor, expected, error, terms=1, drift=0):
    """About `terms` went into each element. `drift` is more error, in ULP of the accumulator."""
    got, dtype = to_numpy(tensor), name_of(tensor)
    assert got.shape == expected.shape
    if dtype not in INEXACT:
        right = got == expected
    else:
        nearest, part = rounded(expected, dtype), real_part(dtype)
        right = (got == nearest) | (np.isnan(got) & np.isnan(nearest))
        if error != EXACT and not right.all():
            scale = np.where(np.isfinite(expected), np.abs(expected), 0)
            if error != ROUNDED:
                scale = scale + max(scale.max(), np.sqrt(terms), 1)
            # 16-bit floats are computed in f32, so little but the last rounding is left.
            ulps = 2 if part in ("float16", "bfloat16") else 16 if dtype in COMPLEX else 8
            ulps += drift * min(1, EPSILON["float32"] / EPSILON[part])
            right |= np.abs(got - expected) <= ulps * (EPSILON[part] * scale + SMALLEST[part])
    if not right.all():
        place = tuple(np.argwhere(~right)[0].tolist())
        raise AssertionError(
            f"{np.sum(~right)} of {right.size} elements are wrong; "
            f"at {place}: {got[place]!r}, not {expected[place]!r}"
        )
