"""Safetensors files."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from typing import Literal, TypeAlias, overload

from . import _private
from . import _tenon as tn
from ._tenon import Tensor
from ._typing import ArrayLike

Path: TypeAlias = str | bytes | PathLike[str]


def save(
    path: Path, tensors: Mapping[str, ArrayLike], metadata: Mapping[str, str] | None = None
) -> None:
    """Writes named tensors of any layout, and text metadata, as a safetensors file.

    The save is atomic: a kill or a full disk leaves the old file whole.
    """
    if not isinstance(tensors, Mapping):
        raise TypeError("save: the path comes first, and then a dictionary of named tensors")
    entries: list[tuple[str, Tensor | str]] = []
    for name, value in tensors.items():
        try:
            entries.append((name, tn.asarray(value)))
        except TypeError as error:
            raise TypeError(f"save: {name!r} is a {type(value).__name__}, not a tensor") from error
    for key, text in (metadata or {}).items():
        if not isinstance(text, str):
            raise TypeError(f"save: the metadata {key!r} is a {type(text).__name__}, not a string")
        entries.append((key, text))
    _private.save(path, entries)


@overload
def load(path: Path, *, metadata: Literal[False] = False) -> dict[str, Tensor]: ...
@overload
def load(path: Path, *, metadata: Literal[True]) -> tuple[dict[str, Tensor], dict[str, str]]: ...
def load(path: Path, *, metadata: bool = False) -> object:
    """The tensors of a safetensors file by name; with `metadata`, those and the file's metadata."""
    contents = _private.load(path)
    return contents if metadata else contents[0]
