"""The types of arguments, for annotations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex, TypeAlias

if TYPE_CHECKING:
    from ._tenon import Tensor, dtype


class SupportsArray(Protocol):
    def __array__(self) -> Any: ...


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


class SupportsBuffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


ArrayLike: TypeAlias = (
    "Tensor | complex | Sequence[Any] | SupportsArray | SupportsDLPack | SupportsBuffer"
)
DTypeLike: TypeAlias = "dtype | type | str"
Ints: TypeAlias = "SupportsIndex | Sequence[SupportsIndex]"
