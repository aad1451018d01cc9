"""Saving and loading: npy, npz, safetensors, GGUF and PyTorch's checkpoints."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from numbers import Number
from os import PathLike
from typing import Any, Literal, NamedTuple, TypeAlias, cast, get_args

from . import _private
from . import _tenon as tn
from ._tenon import Tensor
from ._typing import DTypeLike

Path: TypeAlias = str | bytes | PathLike[str]
QuantFormat: TypeAlias = Literal["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K"]
MAX_NESTING = 100


class Quantized(NamedTuple):
    """Weights that are kept quantized. The last axis of the uint8 `blocks` is a row's bytes."""

    blocks: Tensor
    format: QuantFormat

    @classmethod
    def from_values(cls, values: Tensor, format: QuantFormat) -> Quantized:
        """`values`, quantized to Q8_0 or Q4_0."""
        return cls(tn.quantize(values, format), format)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the values."""
        return tn.dequantize(self.blocks.to("meta"), self.format).shape

    def dequantize(self, dtype: DTypeLike | None = None) -> Tensor:
        """The values, in a floating-point dtype."""
        return tn.dequantize(self.blocks, self.format, dtype)


class TensorInfo(NamedTuple):
    """What a file says of a tensor. It loads as `dtype`, which is None if it cannot be read."""

    shape: tuple[int, ...]
    stored: str
    dtype: tn.dtype | None


class TenonDict(dict[Any, Any]):
    """A dictionary whose KeyError lists the nearest names. Its copies are plain ones."""

    __slots__ = ("path",)
    path: Path

    @classmethod
    def of(cls, path: Path) -> TenonDict:
        empty = cls()
        empty.path = path
        return empty

    def __missing__(self, key: object) -> Any:
        if isinstance(key, str):
            names = [_bytes(name) for name in self if isinstance(name, str)]
            _private.fail_missing(getattr(self, "path", "a dictionary"), _bytes(key), names)
        raise KeyError(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())


def _check_key(key: object, path: Path, place: tuple[object, ...]) -> None:
    if isinstance(key, tuple | bytes):
        fault = f"is a {type(key).__name__}"
    elif isinstance(key, str) and "\0" in key:
        fault = "has a NUL"
    elif isinstance(key, int) and not -(2**63) <= key < 2**64:
        fault = "does not fit 64 bits"
    else:
        return
    raise TypeError(f"save: {os.fsdecode(path)}: the key {key!r} of {_describe(place)} {fault}")


def _check_text(text: str, path: Path, place: tuple[object, ...]) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(
            f"save: {os.fsdecode(path)}: {_describe(place)} has the text {text[:200]!r}, which "
            "UTF-8 cannot hold; save it as bytes"
        ) from error


def _plain(value: Any, path: Path, place: tuple[object, ...]) -> Any:
    """`value` made of only the types that the binding packs."""
    if isinstance(value, str):
        _check_text(value, path, place)
    if value is None or isinstance(value, Tensor | Quantized | str | bytes | int | float | complex):
        return value
    if len(place) == MAX_NESTING and isinstance(value, Mapping | list | tuple):
        raise ValueError(
            f"save: {os.fsdecode(path)}: values nest more than {MAX_NESTING} deep, or in a cycle"
        )
    if isinstance(value, Mapping):
        for key in value:
            _check_key(key, path, place)
        return {
            _plain(key, path, place): _plain(item, path, (*place, key))
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        items = [_plain(item, path, (*place, i)) for i, item in enumerate(value)]
        return items if isinstance(value, list) else tuple(items)
    if type(value).__name__ == "MaskedArray":
        raise TypeError(
            f"save: {os.fsdecode(path)}: {_describe(place)} is a masked array, whose mask would be "
            "lost; save its data and its mask apart"
        )
    try:
        is_array = hasattr(value, "shape")
        if is_array and (isinstance(value, Number) or not hasattr(value, "__len__")):
            return tn.asarray(value).item()  # one of NumPy's scalars
        if is_array or hasattr(value, "__dlpack__"):
            return tn.asarray(value)
        cause = None
    except (TypeError, BufferError) as error:
        cause = error
    methods = [name for name in ("state_dict", "get_state") if hasattr(value, name)]
    mend = f"; save its {methods[0]}()" if methods else f": {cause}" if cause else ""
    raise TypeError(
        f"save: {os.fsdecode(path)}: {_describe(place)} is a {type(value).__name__}, which cannot "
        f"be saved{mend}"
    ) from cause


def _describe(place: tuple[object, ...]) -> str:
    return repr(".".join(map(str, place))) if place else "the value"


def save(
    path: Path,
    value: object,
    metadata: Mapping[str, str] | None = None,
    *,
    compress: bool = False,
    shard_bytes: int = 5_000_000_000,
) -> None:
    """Writes tensors of any layout and device, in the format that `path` ends in.

    ".npy" holds a tensor, and ".npz" named ones, deflated with `compress`. ".index.json" gets
    shards of named tensors beside it. Any other file is safetensors, which takes text `metadata`,
    and dictionaries, lists and tuples of tensors, numbers, strings, bytes and None.

    The save is atomic: a kill or a full disk leaves the old file whole.
    """
    if not isinstance(path, str | bytes | PathLike):
        raise TypeError(f"save: the path comes first, not a {type(path).__name__}")
    for key, text in (metadata or {}).items():
        for part in (key, text):
            if not isinstance(part, str):
                raise TypeError(
                    f"save: the metadata {key!r} is a {type(part).__name__}, not a string"
                )
    packed = _private.pack(_plain(value, path, ()), Quantized)
    _private.save(path, packed, (metadata or {}).items(), compress, shard_bytes)


class TensorFile(Mapping[str, Any]):
    """An open file of any format that `load` reads. Indexing it by a name reads that tensor alone.

    Nested tensors have their keys joined by dots. `mmap` and `dequantize` are as in `load`.
    """

    def __init__(
        self, path: Path, *, mmap: bool = False, dequantize: bool | DTypeLike = False
    ) -> None:
        self.path = os.fsdecode(path)
        self._reader: _private.Reader | None = _private.Reader(path)
        self._options = mmap, *_widening(dequantize)
        self.format = self._reader.format()
        self.metadata: dict[str, Any] = self._reader.metadata(Quantized)
        self.info = {
            _text(name): TensorInfo(shape, _text(stored), dtype)
            for name, shape, stored, dtype in self._reader.infos()
        }

    def __getitem__(self, name: str) -> Any:
        if self._reader is None:
            raise ValueError(f"load: {self.path}: the file has been closed")
        tensor = self._reader.tensor(name, *self._options)
        stored = self.info[name].stored
        is_kept = stored in get_args(QuantFormat) and not self._options[1]
        return Quantized(tensor, cast(QuantFormat, stored)) if is_kept else tensor

    def __contains__(self, name: object) -> bool:
        return name in self.info

    def __iter__(self) -> Iterator[str]:
        return iter(self.info)

    def __len__(self) -> int:
        return len(self.info)

    def close(self) -> None:
        """Closes the file. Tensors that were read from it stay valid."""
        self._reader = None

    def __enter__(self) -> TensorFile:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"TensorFile({self.path!r}, {self.format}, {len(self)} tensors)"


def _widening(dequantize: bool | DTypeLike | None) -> tuple[bool, DTypeLike | None]:
    if dequantize is None or isinstance(dequantize, bool):
        return bool(dequantize), None
    return True, dequantize


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _bytes(text: str) -> bytes:
    return text.replace("\0", "\\0").encode(errors="backslashreplace")


def load(
    path: Path, *, metadata: bool = False, mmap: bool = False, dequantize: bool | DTypeLike = False
) -> Any:
    """What a file holds: a tensor for npy, a nested value if one was saved, else tensors by name.

    It reads npy, npz, safetensors, GGUF, PyTorch's checkpoints and the index of shards, and runs no
    code from them. With `metadata` it gives that too, as the second of a pair. With `mmap`, tensors
    are read-only views of the file where they can be, and it must not be changed in place.
    Quantized weights are `Quantized`, unless `dequantize` is true or a dtype. Weights of a dtype
    that Tenon lacks are left out, with a warning.
    """
    reader = _private.Reader(path)
    skips = reader.format() != "npz"
    value = reader.value(mmap, *_widening(dequantize), skips).unpack(
        Quantized, partial(TenonDict.of, os.fsdecode(path))
    )
    if reader.is_flat() and len(value) < reader.count():
        _warn_of_unsupported(os.fsdecode(path), reader)
    return (value, reader.metadata(Quantized)) if metadata else value


def _warn_of_unsupported(path: str, reader: _private.Reader) -> None:
    lost = [
        f'"{_text(name)}" ({_text(stored)})'
        for name, _, stored, dtype in reader.infos()
        if dtype is None
    ]
    more = f" and {len(lost) - 5} more" if len(lost) > 5 else ""
    message = f"load: {path}: left out {', '.join(lost[:5])}{more}: Tenon cannot read that dtype"
    warnings.warn(message, stacklevel=3)
