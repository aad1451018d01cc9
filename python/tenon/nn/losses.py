"""The losses as modules."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias

from .. import _functional as F
from .._tenon import Tensor
from ._base import Options

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CrossEntropyLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "MSELoss",
    "NLLLoss",
    "SmoothL1Loss",
]

Reduction: TypeAlias = Literal["mean", "sum", "none"]


@dataclass(eq=False, repr=False, kw_only=True)
class MSELoss(Options):
    """`functional.mse_loss` as a module."""

    reduction: Reduction = "mean"

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.mse_loss(input, target, reduction=self.reduction)


@dataclass(eq=False, repr=False, kw_only=True)
class L1Loss(Options):
    """`functional.l1_loss` as a module."""

    reduction: Reduction = "mean"

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.l1_loss(input, target, reduction=self.reduction)


@dataclass(eq=False, repr=False)
class HuberLoss(Options):
    """`functional.huber_loss` as a module."""

    reduction: Reduction = "mean"
    delta: float = 1.0

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.huber_loss(input, target, reduction=self.reduction, delta=self.delta)


@dataclass(eq=False, repr=False, kw_only=True)
class SmoothL1Loss(Options):
    """`functional.smooth_l1_loss` as a module."""

    reduction: Reduction = "mean"
    beta: float = 1.0

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


@dataclass(eq=False, repr=False, kw_only=True)
class KLDivLoss(Options):
    """`functional.kl_div` as a module."""

    reduction: Reduction | Literal["batchmean"] = "mean"
    log_target: bool = False

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.kl_div(input, target, reduction=self.reduction, log_target=self.log_target)


@dataclass(eq=False, repr=False)
class _WeightedLoss(Options):
    weight: Tensor | None = None
    _: KW_ONLY
    reduction: Reduction = "mean"

    def __post_init__(self) -> None:
        self.register_buffer("weight", self.weight)


class BCELoss(_WeightedLoss):
    """`functional.binary_cross_entropy` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy(input, target, weight=self.weight, reduction=self.reduction)


@dataclass(eq=False, repr=False, kw_only=True)
class BCEWithLogitsLoss(_WeightedLoss):
    """`functional.binary_cross_entropy_with_logits` as a module."""

    pos_weight: Tensor | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.register_buffer("pos_weight", self.pos_weight)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(
            input, target, weight=self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


@dataclass(eq=False, repr=False, kw_only=True)
class NLLLoss(_WeightedLoss):
    """`functional.nll_loss` as a module."""

    ignore_index: int = -100

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.nll_loss(
            input,
            target,
            weight=self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
        )


@dataclass(eq=False, repr=False, kw_only=True)
class CrossEntropyLoss(_WeightedLoss):
    """`functional.cross_entropy` as a module."""

    ignore_index: int = -100
    label_smoothing: float = 0.0

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(
            input,
            target,
            weight=self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )
