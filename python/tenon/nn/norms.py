"""Normalization layers. A weight starts as ones, and a bias as zeros."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from .. import _functional as F
from .. import _private
from .._tenon import Tensor
from .._typing import DTypeLike
from ._base import Learned, Made, Sizes
from .module import Parameter

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "GroupNorm", "LayerNorm", "RMSNorm"]


class _RowNorm(Learned):
    weight: Parameter | None

    def _set_shape(self, shape: Sizes, affine: bool) -> None:
        self.normalized_shape = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        self.elementwise_affine = affine

    def extra_repr(self) -> str:
        options = f"eps={self.eps}, elementwise_affine={self.elementwise_affine}"
        return f"{self.normalized_shape}, {options}"


class LayerNorm(_RowNorm):
    """`functional.layer_norm`, with a weight and a bias of its own."""

    bias: Parameter | None

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self._set_shape(normalized_shape, elementwise_affine)
        self.eps, self._bias = eps, bias
        self._build(device, dtype)

    def _make(self) -> Made:
        return _private.layer_norm_parameters(
            self.normalized_shape, self.elementwise_affine, self._bias
        )

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_RowNorm):
    """`functional.rms_norm`, with a weight of its own."""

    _parameter_names = ("weight",)

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self._set_shape(normalized_shape, elementwise_affine)
        self.eps = eps
        self._build(device, dtype)

    def _make(self) -> Made:
        return _private.rms_norm_parameters(self.normalized_shape, self.elementwise_affine)

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Learned):
    """`functional.group_norm`, with a weight and a bias of its own."""

    _shown = ("num_groups", "num_channels", "eps", "affine")
    weight: Parameter | None
    bias: Parameter | None

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self._build(device, dtype)

    def _make(self) -> Made:
        return _private.group_norm_parameters(self.num_groups, self.num_channels, self.affine)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _BatchNorm(Learned):
    _ranks: ClassVar[tuple[int, ...]]
    _buffer_names = ("running_mean", "running_var", "num_batches_tracked")
    _shown = ("num_features", "eps", "momentum", "affine", "track_running_stats")
    weight: Parameter | None
    bias: Parameter | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._build(device, dtype)

    def _make(self) -> Made:
        return _private.batch_norm_state(self.num_features, self.affine, self.track_running_stats)

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ValueError(f"{type(self).__name__}: shape {input.shape} must have {ranks} axes")
        tracks = self.track_running_stats or not self.training
        return F.batch_norm(
            input,
            self.running_mean if tracks else None,
            self.running_var if tracks else None,
            self.weight,
            self.bias,
            self.training or self.running_mean is None,
            self.momentum,
            self.eps,
            num_batches_tracked=self.num_batches_tracked if tracks else None,
        )


class BatchNorm1d(_BatchNorm):
    """`functional.batch_norm` of (batch, channels) or (batch, channels, length)."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`functional.batch_norm` of (batch, channels, height, width)."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """`functional.batch_norm` of (batch, channels, depth, height, width)."""

    _ranks = (5,)
