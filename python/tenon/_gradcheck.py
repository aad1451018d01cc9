"""Checking derivatives against finite differences."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import _private
from ._derivatives import Tensors, as_tuple, listed
from ._status import Status
from ._tenon import Generator, Tensor, randn_like
from ._tree import flatten, unflatten
from .func import vjp


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    check_forward_ad: bool = False,
) -> bool:
    """Compares the derivatives of `func(*inputs)`, by each float64 or complex128 tensor that
    requires a gradient, with central differences. The error names an entry that differs."""
    tensors, structure = flatten(as_tuple(inputs))
    f = _private.Function(lambda moved: (flatten(func(*unflatten(structure, moved)))[0], []))
    try:
        f.gradcheck(tensors, eps, atol, rtol, check_forward_ad)
    except RuntimeError as error:
        differs = vars(error) == {"code": Status.NO_DERIVATIVE, "op": "gradcheck"}
        if raise_exception or not differs:
            raise
        return False
    return True


def gradgradcheck(
    func: Callable[..., Any], inputs: Any, grad_outputs: Tensors | None = None, **options: Any
) -> bool:
    """`gradcheck` of the backward pass, by the inputs and by `grad_outputs`, which are random
    unless given. The options are those of `gradcheck`."""
    tensors, structure = flatten(as_tuple(inputs))
    is_variable = [t.requires_grad for t in tensors]

    def outputs_of(*variables: Tensor) -> list[Tensor]:
        moved = iter(variables)
        leaves = [next(moved) if chosen else t for t, chosen in zip(tensors, is_variable)]
        outputs = flatten(func(*unflatten(structure, leaves)))[0]
        return [y for y in outputs if y.is_floating_point() or y.is_complex()]

    def pull(variables: list[Tensor], seeds: list[Tensor]) -> Any:
        return vjp(outputs_of, *variables)[1](seeds)

    variables = [t for t in tensors if t.requires_grad]
    if grad_outputs is None:
        source = Generator().manual_seed(0)
        grad_outputs = [randn_like(y, generator=source) for y in outputs_of(*variables)]
    seeds = [seed.detach().requires_grad_() for seed in listed(grad_outputs)]
    return gradcheck(pull, (variables, seeds), **options)
