"""The layers that slide a window over an image, or resize it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from .. import _functional as F
from .. import _private
from .._tenon import Tensor
from .._typing import DTypeLike
from ._base import Learned, Made, Options, Sizes
from .module import Parameter

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "Upsample",
]


def _each(sizes: Sizes, count: int) -> tuple[int, ...]:
    return tuple(sizes) if isinstance(sizes, Sequence) else (sizes,) * count


class _Convolution(Learned):
    _function: ClassVar[Callable[..., Tensor]]
    _spatial: ClassVar[int]
    _transposed: ClassVar[bool] = False
    _shown = ("kernel_size", "stride", "padding", "dilation", "groups", "bias")
    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = (
            _each(sizes, self._spatial) for sizes in (kernel_size, stride, dilation)
        )
        self.padding = padding if isinstance(padding, str) else _each(padding, self._spatial)
        self.padding_mode, self._bias = padding_mode, bias
        self._build(device, dtype)

    def _make(self) -> Made:
        sizes = self.in_channels, self.out_channels, self.kernel_size, self.groups
        return _private.conv_parameters(self._spatial, self._transposed, *sizes, self._bias)

    def forward(self, input: Tensor) -> Tensor:
        options = self.stride, self.padding, self.dilation, self.groups
        function = type(self)._function
        return function(input, self.weight, self.bias, *options, padding_mode=self.padding_mode)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}"


class _TransposedConvolution(_Convolution):
    _transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        *,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        options = kernel_size, stride, padding, dilation, groups, bias
        super().__init__(in_channels, out_channels, *options, device=device, dtype=dtype)
        self.output_padding = _each(output_padding, self._spatial)

    def forward(self, input: Tensor) -> Tensor:
        options = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return type(self)._function(input, self.weight, self.bias, *options)


class Conv1d(_Convolution):
    """`functional.conv1d`, with a weight and a bias of its own."""

    _function = staticmethod(F.conv1d)
    _spatial = 1


class Conv2d(_Convolution):
    """`functional.conv2d`, with a weight and a bias of its own."""

    _function = staticmethod(F.conv2d)
    _spatial = 2


class Conv3d(_Convolution):
    """`functional.conv3d`, with a weight and a bias of its own."""

    _function = staticmethod(F.conv3d)
    _spatial = 3


class ConvTranspose1d(_TransposedConvolution):
    """`functional.conv_transpose1d`, with a weight and a bias of its own."""

    _function = staticmethod(F.conv_transpose1d)
    _spatial = 1


class ConvTranspose2d(_TransposedConvolution):
    """`functional.conv_transpose2d`, with a weight and a bias of its own."""

    _function = staticmethod(F.conv_transpose2d)
    _spatial = 2


class ConvTranspose3d(_TransposedConvolution):
    """`functional.conv_transpose3d`, with a weight and a bias of its own."""

    _function = staticmethod(F.conv_transpose3d)
    _spatial = 3


@dataclass(eq=False, repr=False)
class _MaxPool(Options):
    _function: ClassVar[Callable[..., Tensor]]
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0
    dilation: Sizes = 1
    _: KW_ONLY
    ceil_mode: bool = False

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return type(self)._function(input, *window, self.ceil_mode)


@dataclass(eq=False, repr=False)
class _AvgPool(Options):
    _function: ClassVar[Callable[..., Tensor]]
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0
    ceil_mode: bool = False
    count_include_pad: bool = True

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding
        return type(self)._function(input, *window, self.ceil_mode, self.count_include_pad)


@dataclass(eq=False, repr=False)
class _AdaptivePool(Options):
    _function: ClassVar[Callable[..., Tensor]]
    output_size: int | Sequence[int | None]

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.output_size)


class MaxPool1d(_MaxPool):
    """`functional.max_pool1d` as a layer."""

    _function = staticmethod(F.max_pool1d)


class MaxPool2d(_MaxPool):
    """`functional.max_pool2d` as a layer."""

    _function = staticmethod(F.max_pool2d)


class MaxPool3d(_MaxPool):
    """`functional.max_pool3d` as a layer."""

    _function = staticmethod(F.max_pool3d)


class AvgPool1d(_AvgPool):
    """`functional.avg_pool1d` as a layer."""

    _function = staticmethod(F.avg_pool1d)


class AvgPool2d(_AvgPool):
    """`functional.avg_pool2d` as a layer."""

    _function = staticmethod(F.avg_pool2d)


class AvgPool3d(_AvgPool):
    """`functional.avg_pool3d` as a layer."""

    _function = staticmethod(F.avg_pool3d)


class AdaptiveAvgPool1d(_AdaptivePool):
    """`functional.adaptive_avg_pool1d` as a layer."""

    _function = staticmethod(F.adaptive_avg_pool1d)


class AdaptiveAvgPool2d(_AdaptivePool):
    """`functional.adaptive_avg_pool2d` as a layer."""

    _function = staticmethod(F.adaptive_avg_pool2d)


class AdaptiveAvgPool3d(_AdaptivePool):
    """`functional.adaptive_avg_pool3d` as a layer."""

    _function = staticmethod(F.adaptive_avg_pool3d)


class AdaptiveMaxPool1d(_AdaptivePool):
    """`functional.adaptive_max_pool1d` as a layer."""

    _function = staticmethod(F.adaptive_max_pool1d)


class AdaptiveMaxPool2d(_AdaptivePool):
    """`functional.adaptive_max_pool2d` as a layer."""

    _function = staticmethod(F.adaptive_max_pool2d)


class AdaptiveMaxPool3d(_AdaptivePool):
    """`functional.adaptive_max_pool3d` as a layer."""

    _function = staticmethod(F.adaptive_max_pool3d)


@dataclass(eq=False, repr=False)
class Upsample(Options):
    """`functional.interpolate` as a layer."""

    size: Sizes | None = None
    scale_factor: float | Sequence[float] | None = None
    mode: Any = "nearest"
    align_corners: bool | None = None

    def forward(self, input: Tensor) -> Tensor:
        return F.interpolate(input, self.size, self.scale_factor, self.mode, self.align_corners)
