"""Clipping gradients."""

from __future__ import annotations

from collections.abc import Iterable

from .. import _private
from .._tenon import Tensor, isfinite

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales all the gradients in place by one factor, so that their joint norm is at most
    `max_norm`, and gives what that norm was. Only `error_if_nonfinite` waits for a GPU."""
    tensors = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    if error_if_nonfinite and not isfinite(norm := _private.grad_norm(tensors, float(norm_type))):
        raise RuntimeError(f"clip_grad_norm_: the gradients' norm is {float(norm)}")
    return _private.clip_grad_norm(tensors, max_norm, float(norm_type))


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Limits each entry of each gradient, in place, to within `clip_value` of 0."""
    _private.clip_grad_value(parameters, clip_value)
