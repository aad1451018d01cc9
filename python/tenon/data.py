"""Data for training: batches, and the IDX files that MNIST and its relatives come in."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ._private import Loader, load_idx
from ._tenon import Generator, Tensor, asarray
from ._typing import ArrayLike

__all__ = ["DataLoader", "TensorDataset", "load_idx"]


class TensorDataset:
    """Tensors whose first axes have one size. Sample i is entry i of each."""

    def __init__(self, *tensors: ArrayLike) -> None:
        self.tensors = tuple(map(asarray, tensors))
        self._length = Loader(self.tensors, 1, False, False, None).length()

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)


class DataLoader:
    """Cuts a dataset, or a tuple of tensors, into batches. Each iteration is one epoch.

    A batch is a tuple with a part of each tensor, and without `shuffle` those are views. The last
    may be short, unless `drop_last`. Each epoch's order is drawn from `generator`, or the default.
    """

    def __init__(
        self,
        dataset: TensorDataset | Sequence[ArrayLike],
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        drop_last: bool = False,
        generator: Generator | None = None,
    ) -> None:
        if not isinstance(dataset, TensorDataset | tuple):
            kind = type(dataset).__name__
            raise TypeError(
                f"DataLoader: expected a TensorDataset or a tuple of tensors, not {kind}"
            )
        self.dataset = dataset if isinstance(dataset, TensorDataset) else TensorDataset(*dataset)
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.drop_last = drop_last
        self.generator = generator
        self._start()  # checks the arguments

    def _start(self) -> Loader:
        options = self.batch_size, self.shuffle, self.drop_last, self.generator
        return Loader(self.dataset.tensors, *options)

    def __len__(self) -> int:
        return self._start().length()

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        loader, count = self._start(), len(self.dataset.tensors)
        while batch := loader.next(count):
            yield batch
