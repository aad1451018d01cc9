"""Linear and embedding layers, dropout, and layers that only reshape."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .. import _functional as F
from .. import _private
from .. import _tenon as tn
from .._tenon import Tensor
from .._typing import DTypeLike
from ._base import Learned, Made, Options
from .module import Parameter

__all__ = [
    "Dropout",
    "Dropout1d",
    "Dropout2d",
    "Dropout3d",
    "Embedding",
    "Flatten",
    "Identity",
    "Linear",
    "Unflatten",
]


class Linear(Learned):
    """`input @ weight.T + bias`, with a weight of shape (out_features, in_features)."""

    _shown = ("in_features", "out_features", "bias")
    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.in_features, self.out_features, self._bias = in_features, out_features, bias
        self._build(device, dtype)

    def _make(self) -> Made:
        return _private.linear_parameters(self.in_features, self.out_features, self._bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class Embedding(Learned):
    """Looks up rows of a weight of shape (num_embeddings, embedding_dim). The row `padding_idx`
    starts as zeros, and gets no gradient."""

    _parameter_names = ("weight",)
    weight: Parameter

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_idx
        self._build(device, dtype)

    def _make(self) -> Made:
        return _private.embedding_parameters(
            self.num_embeddings, self.embedding_dim, self.padding_idx
        )

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}"


@dataclass(eq=False, repr=False)
class Flatten(Options):
    """`flatten` as a layer, which by default keeps the batch axis alone."""

    start_dim: int = 1
    end_dim: int = -1

    def forward(self, input: Tensor) -> Tensor:
        return tn.flatten(input, self.start_dim, self.end_dim)


@dataclass(eq=False, repr=False)
class Unflatten(Options):
    """Reshapes one axis into several."""

    dim: int
    unflattened_size: Sequence[int]

    def forward(self, input: Tensor) -> Tensor:
        if not -input.ndim <= self.dim < input.ndim:
            raise tn.AxisError(
                f"Unflatten: axis {self.dim} is out of range for shape {input.shape}"
            )
        axis = self.dim % input.ndim
        return input.reshape(*input.shape[:axis], *self.unflattened_size, *input.shape[axis + 1 :])


class Identity(Options):
    """Gives its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def forward(self, input: Tensor) -> Tensor:
        return input


@dataclass(eq=False, repr=False)
class Dropout(Options):
    """In training mode, zeroes each value with probability `p`, and divides the rest by 1 - p.
    It leaves its input as it was, whatever `inplace` says."""

    p: float = 0.5
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training)


class Dropout1d(Dropout):
    """`functional.dropout1d` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout1d(input, self.p, self.training)


class Dropout2d(Dropout):
    """`functional.dropout2d` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout2d(input, self.p, self.training)


class Dropout3d(Dropout):
    """`functional.dropout3d` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout3d(input, self.p, self.training)
