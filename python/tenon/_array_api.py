"""The parts of the Array API standard that describe dtypes and devices, or take *arguments."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from . import _private
from . import _tenon as tn
from ._tenon import Tensor
from ._typing import ArrayLike, DTypeLike

__array_api_version__ = "2025.12"

SIGNED = (tn.int8, tn.int16, tn.int32, tn.int64)
UNSIGNED = (tn.uint8, tn.uint16, tn.uint32, tn.uint64)
# The bits of each format's exponent, and of its fraction.
FLOATS = {tn.float16: (5, 10), tn.bfloat16: (8, 7), tn.float32: (8, 23), tn.float64: (11, 52)}
PARTS = {tn.complex64: tn.float32, tn.complex128: tn.float64}
KINDS: dict[str, tuple[tn.dtype, ...]] = {
    "bool": (tn.bool,),
    "signed integer": SIGNED,
    "unsigned integer": UNSIGNED,
    "integral": SIGNED + UNSIGNED,
    "real floating": (*FLOATS,),
    "complex floating": (*PARTS,),
    "numeric": (*SIGNED, *UNSIGNED, *FLOATS, *PARTS),
}
_NO_AXES: tuple[int, ...] = ()


def result_type(*arrays_and_dtypes: Tensor | DTypeLike | complex) -> tn.dtype:
    """The dtype that these tensors, dtypes and Python scalars promote to."""
    return _private.result_type(arrays_and_dtypes)


def can_cast(from_: Tensor | DTypeLike, to: DTypeLike, /) -> bool:
    """Whether `from_` promotes to `to` within its kind: bool, integer or floating-point."""
    return _can_cast(_private.result_type((from_,)), _private.result_type((to,)))


@functools.cache
def _can_cast(source: tn.dtype, target: tn.dtype) -> bool:
    for kind in ("bool", "integral", ("real floating", "complex floating")):
        if isdtype(source, kind) != isdtype(target, kind):
            return False
    try:
        return result_type(source, target) is target
    except TypeError:
        return False


def isdtype(dtype: tn.dtype, kind: tn.dtype | str | tuple[tn.dtype | str, ...]) -> bool:
    """Whether `dtype` is `kind`, is of a kind such as "real floating", or is any of a tuple."""
    if not isinstance(dtype, tn.dtype):
        raise TypeError(f"isdtype: expected a dtype, not {type(dtype).__name__}")
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if isinstance(kind, tn.dtype):
        return dtype is kind
    if kind not in KINDS:
        raise ValueError(f"isdtype: the kind {kind!r} is none of {', '.join(KINDS)}")
    return dtype in KINDS[kind]


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: tn.dtype

    @property
    def tiny(self) -> float:
        return self.smallest_normal


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: tn.dtype


def finfo(type: Tensor | DTypeLike, /) -> FloatInfo:
    """The limits of a floating-point dtype, or of each part of a complex one."""
    return _float_info(_private.result_type((type,)))


@functools.cache
def _float_info(dtype: tn.dtype) -> FloatInfo:
    dtype = PARTS.get(dtype, dtype)
    if dtype not in FLOATS:
        raise ValueError(f"finfo: {dtype.name} is not a floating-point dtype; use iinfo")
    exponent, fraction = FLOATS[dtype]
    top = 2 ** (exponent - 1) - 1
    eps = 2.0**-fraction
    largest = (2 - eps) * 2.0**top
    return FloatInfo(8 * dtype.itemsize, eps, largest, -largest, 2.0 ** (1 - top), dtype)


def iinfo(type: Tensor | DTypeLike, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    return _integer_info(_private.result_type((type,)))


@functools.cache
def _integer_info(dtype: tn.dtype) -> IntegerInfo:
    if dtype not in KINDS["integral"]:
        raise ValueError(f"iinfo: {dtype.name} is not an integer dtype; use finfo")
    bits = 8 * dtype.itemsize
    least = -(1 << (bits - 1)) if dtype in SIGNED else 0
    return IntegerInfo(bits, least + (1 << bits) - 1, least, dtype)


def broadcast_shapes(*shapes: int | Sequence[int]) -> tuple[int, ...]:
    """The shape that all of these broadcast to."""
    return functools.reduce(_private.broadcast_shapes, shapes, _NO_AXES)


def broadcast_arrays(*arrays: ArrayLike) -> tuple[Tensor, ...]:
    """A view of each array, in the shape that all of them broadcast to."""
    return _private.broadcast_arrays(map(tn.asarray, arrays))


def meshgrid(*arrays: ArrayLike, indexing: Literal["xy", "ij"] = "xy") -> tuple[Tensor, ...]:
    """Views that repeat each vector over the grid that all of them span.

    Vector i runs along axis i, except that "xy" exchanges the first two, as plots want.
    """
    return _private.meshgrid(map(tn.asarray, arrays), indexing)


class Info:
    """What this namespace can do. Meta tensors have no data, so "meta" is not listed."""

    def capabilities(self) -> dict[str, bool | int]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return tn.get_default_device()

    def devices(self) -> tuple[str, ...]:
        return tn.devices()

    def default_dtypes(self, *, device: str | None = None) -> dict[str, tn.dtype]:
        return {
            "real floating": tn.get_default_dtype(),
            "complex floating": result_type(1j),
            "integral": tn.int64,
            "indexing": tn.int64,
        }

    def dtypes(
        self, *, device: str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, tn.dtype]:
        """The standard's dtypes, by name. It leaves out the 16-bit floats."""
        return {
            dtype.name: dtype
            for dtype in KINDS["bool"] + KINDS["numeric"]
            if dtype not in (tn.float16, tn.bfloat16) and (kind is None or isdtype(dtype, kind))
        }


def __array_namespace_info__() -> Info:
    """The namespace's capabilities, devices and dtypes."""
    return Info()
