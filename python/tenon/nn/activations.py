"""The activations as layers. Each leaves its input as it was, whatever `inplace` says."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .. import _functional as F
from .. import _private
from .. import _tenon as tn
from .._tenon import Tensor
from .._typing import DTypeLike
from ._base import Learned, Made, Options
from .module import Parameter

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LeakyReLU",
    "LogSigmoid",
    "LogSoftmax",
    "Mish",
    "PReLU",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Softsign",
    "Tanh",
]


@dataclass(eq=False, repr=False)
class _Activation(Options):
    inplace: bool = False


class ReLU(_Activation):
    """`relu` as a layer."""

    forward = staticmethod(tn.relu)


class ReLU6(_Activation):
    """`functional.relu6` as a layer."""

    forward = staticmethod(F.relu6)


class SiLU(_Activation):
    """`silu` as a layer."""

    forward = staticmethod(tn.silu)


class SELU(_Activation):
    """`functional.selu` as a layer."""

    forward = staticmethod(F.selu)


class Mish(_Activation):
    """`functional.mish` as a layer."""

    forward = staticmethod(F.mish)


class Hardsigmoid(_Activation):
    """`functional.hardsigmoid` as a layer."""

    forward = staticmethod(F.hardsigmoid)


class Hardswish(_Activation):
    """`functional.hardswish` as a layer."""

    forward = staticmethod(F.hardswish)


class Tanh(Options):
    """`tanh` as a layer."""

    forward = staticmethod(tn.tanh)


class Sigmoid(Options):
    """`sigmoid` as a layer."""

    forward = staticmethod(tn.sigmoid)


class Softplus(Options):
    """`softplus` as a layer."""

    forward = staticmethod(tn.softplus)


class LogSigmoid(Options):
    """`functional.logsigmoid` as a layer."""

    forward = staticmethod(F.logsigmoid)


class Softsign(Options):
    """`functional.softsign` as a layer."""

    forward = staticmethod(F.softsign)


@dataclass(eq=False, repr=False)
class LeakyReLU(Options):
    """`functional.leaky_relu` as a layer."""

    negative_slope: float = 0.01
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(input, self.negative_slope)


@dataclass(eq=False, repr=False)
class ELU(Options):
    """`functional.elu` as a layer."""

    alpha: float = 1.0
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.elu(input, self.alpha)


@dataclass(eq=False, repr=False)
class CELU(Options):
    """`functional.celu` as a layer."""

    alpha: float = 1.0
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.celu(input, self.alpha)


@dataclass(eq=False, repr=False)
class Hardtanh(Options):
    """`functional.hardtanh` as a layer."""

    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val)


@dataclass(eq=False, repr=False)
class GLU(Options):
    """`functional.glu` as a layer."""

    dim: int = -1

    def forward(self, input: Tensor) -> Tensor:
        return F.glu(input, self.dim)


@dataclass(eq=False, repr=False)
class GELU(Options):
    """`functional.gelu` as a layer."""

    approximate: Literal["none", "tanh"] = "none"

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, self.approximate)


@dataclass(eq=False, repr=False)
class Softmax(Options):
    """`softmax` as a layer."""

    dim: int

    def forward(self, input: Tensor) -> Tensor:
        return tn.softmax(input, self.dim)


@dataclass(eq=False, repr=False)
class LogSoftmax(Options):
    """`log_softmax` as a layer."""

    dim: int

    def forward(self, input: Tensor) -> Tensor:
        return tn.log_softmax(input, self.dim)


class PReLU(Learned):
    """`functional.prelu`, with slopes of its own."""

    _parameter_names = ("weight",)
    _shown = ("num_parameters",)
    weight: Parameter

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_parameters, self.init = num_parameters, init
        self._build(device, dtype)

    def _make(self) -> Made:
        return _private.prelu_parameters(self.num_parameters, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)
