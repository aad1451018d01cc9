"""Data for training: batches, and the IDX files that MNIST and its relatives come in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ._private import Loader, load_idx
from ._tenon import Generator, Tensor, asarray
from ._typing import ArrayLike

__all__ = ["DataLoader", "TensorDataset", "load_idx"]


class TensorDataset:
    """Tensors whose first axes have one size. Sample i is entry i of each."""

    def __init__(self, *tensors: ArrayLike) -> None:
        self.tensors = tuple(map(asarray, tensors))
        self._length = Loader(self.tensors, 1, False, False, None, 0, False).length()

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)


class DataLoader:
    """Cuts a dataset, or a tuple of tensors, into batches. Each iteration is one epoch.

    A batch is a tuple with a part of each tensor, and without `shuffle` those are views. The last
    may be short, unless `drop_last`. Each epoch's order is drawn from `generator`, or the default.

    With `sharded`, `batch_size` is that of the joint batch, and each rank gets its share of it.
    """

    def __init__(
        self,
        dataset: TensorDataset | Sequence[ArrayLike],
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        drop_last: bool = False,
        generator: Generator | None = None,
        sharded: bool = False,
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
        self.sharded = sharded
        self._latest = self._start(0)  # of the latest iteration, or of the next if `_resumes`
        self._resumes = False

    def _start(self, epoch: int) -> Loader:
        options = self.batch_size, self.shuffle, self.drop_last, self.generator
        return Loader(self.dataset.tensors, *options, epoch, self.sharded)

    def __len__(self) -> int:
        return self._start(0).length()

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        if not self._resumes:
            self._latest = self._start(self.epoch)
        self._resumes = False
        loader, count = self._latest, len(self.dataset.tensors)
        while batch := loader.next(count):
            yield batch

    @property
    def epoch(self) -> int:
        """The number of iterations that have run to their end."""
        return self._latest.epoch()

    def state_dict(self) -> dict[str, Tensor]:
        """Where the latest iteration stands, with its order and the state of `generator`."""
        return self._latest.state_dict()[0]

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Has the next iteration give the batches that were left in that epoch."""
        loader = self._start(0)
        loader.load_state_dict(state_dict.items())
        self._latest, self._resumes = loader, True

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return {k: v for k, v in vars(self).items() if k != "_latest"}, self.state_dict()

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Tensor]]) -> None:
        attributes, position = state
        vars(self).update(attributes)
        self._latest = self._start(int(position["epoch"]))
        if self._resumes:
            self.load_state_dict(position)
