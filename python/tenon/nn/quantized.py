"""Layers whose weights stay quantized."""

from __future__ import annotations

from .. import _functional as F
from .._files import Quantized
from .._tenon import Tensor
from .._typing import DTypeLike
from .module import Module, Parameter

__all__ = ["QuantizedEmbedding", "QuantizedLinear"]


class _QuantizedLayer(Module):
    """The buffer `weight` is the blocks, with no copy."""

    weight: Tensor

    def __init__(self, weight: Quantized) -> None:
        name = type(self).__name__
        if not isinstance(weight, Quantized):
            raise TypeError(
                f"{name}: the weight is a {type(weight).__name__}; use Quantized.from_values"
            )
        if len(weight.shape) != 2:
            raise ValueError(f"{name}: the weight has shape {weight.shape}, and is not a matrix")
        self.format = weight.format
        self.register_buffer("weight", weight.blocks)


class QuantizedLinear(_QuantizedLayer):
    """`F.quantized_linear`, with a weight of shape (out_features, in_features). Gradients reach
    the input and the bias, but not the weight."""

    def __init__(self, weight: Quantized, bias: Tensor | None = None) -> None:
        super().__init__(weight)
        self.out_features, self.in_features = weight.shape
        self.bias = bias if bias is None or isinstance(bias, Parameter) else Parameter(bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.quantized_linear(input, self.weight, self.format, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}, format={self.format}"


class QuantizedEmbedding(_QuantizedLayer):
    """Looks up rows of a weight of shape (num_embeddings, embedding_dim), and widens them."""

    def __init__(self, weight: Quantized, dtype: DTypeLike | None = None) -> None:
        super().__init__(weight)
        self.num_embeddings, self.embedding_dim = weight.shape
        self.dtype = dtype

    def forward(self, input: Tensor) -> Tensor:
        return F.quantized_embedding(input, self.weight, self.format, self.dtype)

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, format={self.format}"
