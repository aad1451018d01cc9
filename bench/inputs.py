"""The inputs of a workload. They are drawn once into a safetensors file that every library reads.

Positional inputs are named by their place, and parameters start with "p.". The format has no
complex128, so a complex input is stored as pairs, under a name that ends in ".pairs".
"""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from adapters import Array, Parameters
    from workloads import Case

STORED_DTYPES = {"float32": "F32", "float64": "F64", "int64": "I64"}
PART_DTYPES = {"complex64": "float32", "complex128": "float64"}


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    dtype: str
    scale: float = 1
    mean: float = 0
    diagonal: float = 0  # added along that of the last two axes

    @property
    def count(self) -> int:
        return prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.count * np.dtype(self.dtype).itemsize

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        if self.dtype == "int64":
            return rng.integers(self.scale, size=self.shape)
        if self.dtype in PART_DTYPES:
            return rng.standard_normal((*self.shape, 2), PART_DTYPES[self.dtype])
        values = rng.standard_normal(self.shape, self.dtype) * self.scale + self.mean
        if self.diagonal:
            values += self.diagonal * np.eye(*self.shape[-2:], dtype=self.dtype)
        return values


def normal(*shape: int, dtype: str = "float32", scale: float = 1, mean: float = 0) -> Input:
    return Input(shape, dtype, scale, mean)


def integers(*shape: int, below: int) -> Input:
    return Input(shape, "int64", below)


def in_file_order(case: Case) -> Iterator[tuple[str, Input]]:
    yield from ((str(place), value) for place, value in enumerate(case.inputs))
    yield from ((f"p.{name}", value) for name, value in case.parameters.items())


def write(path: Path, case: Case, metadata: Mapping[str, object]) -> None:
    header: dict[str, Any] = {"__metadata__": {key: str(value) for key, value in metadata.items()}}
    offset = 0
    for name, value in in_file_order(case):
        pairs = value.dtype in PART_DTYPES
        header[name + ".pairs" * pairs] = {
            "dtype": STORED_DTYPES[PART_DTYPES.get(value.dtype, value.dtype)],
            "shape": value.shape + (2,) * pairs,
            "data_offsets": [offset, offset + value.bytes],
        }
        offset += value.bytes
    text, rng = json.dumps(header).encode(), np.random.default_rng(0)
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for _, value in in_file_order(case):
            value.draw(rng).tofile(file)


def read(
    path: Path, case: Case, convert: Callable[[np.ndarray], Array]
) -> tuple[list[Array], Parameters]:
    """The inputs and the parameters, each as `convert` makes it from a NumPy array."""
    with open(path, "rb") as file:
        file.seek(8 + struct.unpack("<Q", file.read(8))[0])
        values = [
            convert(np.fromfile(file, value.dtype, value.count).reshape(value.shape))
            for _, value in in_file_order(case)
        ]
    return values[: len(case.inputs)], dict(zip(case.parameters, values[len(case.inputs) :]))
