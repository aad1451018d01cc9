"""The layers. C checks the sizes of their parameters and draws their first values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Literal, TypeAlias

from .. import _functional as F
from .. import _private
from .. import _tenon as tn
from .._tenon import Tensor
from .._typing import DTypeLike
from ..autograd import no_grad
from .module import Module, Parameter

__all__ = [
    "GELU",
    "AvgPool2d",
    "Conv2d",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Flatten",
    "Identity",
    "LayerNorm",
    "Linear",
    "LogSoftmax",
    "MSELoss",
    "MaxPool2d",
    "NLLLoss",
    "ReLU",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
]

Pair: TypeAlias = int | Sequence[int]
Reduction: TypeAlias = Literal["mean", "sum", "none"]


class _Learned(Module):
    """A layer whose parameters are named in `_names`. Those that C does not make are None."""

    _names: tuple[str, ...] = ("weight", "bias")

    def _adopt(
        self, tensors: dict[str, Tensor], device: str | None, dtype: DTypeLike | None
    ) -> None:
        for name in self._names:
            setattr(self, name, Parameter(tensors[name]) if name in tensors else None)
        if device or dtype:
            self.to(device=device, dtype=dtype)


class _Affine(_Learned):
    weight: Parameter
    bias: Parameter | None

    def reset_parameters(self) -> None:
        """Draws the weight and the bias afresh, uniformly within 1 / sqrt(fan in) of 0."""
        _private.init_default(self.weight, self.bias)


class Linear(_Affine):
    """`input @ weight.T + bias`, with a weight of shape (out_features, in_features)."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        self._adopt(_private.linear_parameters(in_features, out_features, bias)[0], device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"


class Conv2d(_Affine):
    """`functional.conv2d`, with a weight and a bias of its own."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.in_channels, self.out_channels = in_channels, out_channels
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups
        made = _private.conv2d_parameters(in_channels, out_channels, kernel_size, groups, bias)
        self._adopt(made[0], device, dtype)
        self.kernel_size = self.weight.shape[2:]

    def forward(self, input: Tensor) -> Tensor:
        return F.conv2d(
            input, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )

    def extra_repr(self) -> str:
        names = "kernel_size", "stride", "padding", "dilation", "groups"
        options = ", ".join(f"{name}={getattr(self, name)}" for name in names)
        return f"{self.in_channels}, {self.out_channels}, {options}, bias={self.bias is not None}"


class LayerNorm(_Learned):
    """`functional.layer_norm`, with a weight that starts as ones and a bias as zeros."""

    weight: Parameter | None
    bias: Parameter | None

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        shape = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        self.normalized_shape = tuple(shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        made = _private.layer_norm_parameters(self.normalized_shape, elementwise_affine, bias)
        self._adopt(made[0], device, dtype)

    def reset_parameters(self) -> None:
        """Sets the weight to ones and the bias to zeros."""
        with no_grad():
            for parameter, value in (self.weight, 1), (self.bias, 0):
                if parameter is not None:
                    parameter[...] = value

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        options = f"eps={self.eps}, elementwise_affine={self.elementwise_affine}"
        return f"{self.normalized_shape}, {options}"


class Embedding(_Learned):
    """Looks up rows of a weight of shape (num_embeddings, embedding_dim)."""

    _names = ("weight",)
    weight: Parameter

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self._adopt(_private.embedding_parameters(num_embeddings, embedding_dim)[0], device, dtype)

    def reset_parameters(self) -> None:
        """Draws the weight afresh from the standard normal distribution."""
        with no_grad():
            self.weight[...] = tn.randn(self.weight.shape, dtype=self.weight.dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(input, self.weight)

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}"


@dataclass(eq=False, repr=False)
class _Options(Module):
    """A layer without parameters, whose fields are the arguments of its function."""

    def extra_repr(self) -> str:
        return ", ".join(f"{field.name}={getattr(self, field.name)!r}" for field in fields(self))


@dataclass(eq=False, repr=False)
class MaxPool2d(_Options):
    """`functional.max_pool2d` as a layer."""

    kernel_size: Pair
    stride: Pair | None = None
    padding: Pair = 0
    dilation: Pair = 1
    _: KW_ONLY
    ceil_mode: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.max_pool2d(
            input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        )


@dataclass(eq=False, repr=False)
class AvgPool2d(_Options):
    """`functional.avg_pool2d` as a layer."""

    kernel_size: Pair
    stride: Pair | None = None
    padding: Pair = 0
    ceil_mode: bool = False
    count_include_pad: bool = True

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding
        return F.avg_pool2d(input, *window, self.ceil_mode, self.count_include_pad)


@dataclass(eq=False, repr=False)
class Flatten(_Options):
    """`flatten` as a layer, which by default keeps the batch axis alone."""

    start_dim: int = 1
    end_dim: int = -1

    def forward(self, input: Tensor) -> Tensor:
        return tn.flatten(input, self.start_dim, self.end_dim)


@dataclass(eq=False, repr=False)
class Dropout(_Options):
    """In training mode, zeroes each value with probability `p`, and divides the rest by 1 - p."""

    p: float = 0.5

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training)


@dataclass(eq=False, repr=False)
class ReLU(_Options):
    """`relu` as a layer. It leaves its input as it was, whatever `inplace` says."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return tn.relu(input)


@dataclass(eq=False, repr=False)
class GELU(_Options):
    """`functional.gelu` as a layer."""

    approximate: Literal["none", "tanh"] = "none"

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, self.approximate)


@dataclass(eq=False, repr=False)
class Softmax(_Options):
    """`softmax` as a layer."""

    dim: int

    def forward(self, input: Tensor) -> Tensor:
        return tn.softmax(input, self.dim)


@dataclass(eq=False, repr=False)
class LogSoftmax(_Options):
    """`log_softmax` as a layer."""

    dim: int

    def forward(self, input: Tensor) -> Tensor:
        return tn.log_softmax(input, self.dim)


class Tanh(_Options):
    """`tanh` as a layer."""

    forward = staticmethod(tn.tanh)


class Sigmoid(_Options):
    """`sigmoid` as a layer."""

    forward = staticmethod(tn.sigmoid)


class SiLU(_Options):
    """`silu` as a layer."""

    forward = staticmethod(tn.silu)


class Softplus(_Options):
    """`softplus` as a layer."""

    forward = staticmethod(tn.softplus)


class Identity(_Options):
    """Gives its input."""

    def forward(self, input: Tensor) -> Tensor:
        return input


@dataclass(eq=False, repr=False, kw_only=True)
class MSELoss(_Options):
    """`functional.mse_loss` as a module."""

    reduction: Reduction = "mean"

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.mse_loss(input, target, reduction=self.reduction)


@dataclass(eq=False, repr=False)
class _ClassLoss(_Options):
    weight: Tensor | None = None
    _: KW_ONLY
    ignore_index: int = -100
    reduction: Reduction = "mean"

    def __post_init__(self) -> None:
        self.register_buffer("weight", self.weight)


class NLLLoss(_ClassLoss):
    """`functional.nll_loss` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.nll_loss(
            input, target, self.weight, ignore_index=self.ignore_index, reduction=self.reduction
        )


@dataclass(eq=False, repr=False, kw_only=True)
class CrossEntropyLoss(_ClassLoss):
    """`functional.cross_entropy` as a module."""

    label_smoothing: float = 0.0

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )
