"""Pointwise ops that users write as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _private
from ._tenon import Tensor

if TYPE_CHECKING:
    from ._typing import ArrayLike


class Formula:
    """A pointwise op that runs as one kernel on any device, and fuses when it is compiled.

    The text has the names of the inputs, a colon, and statements that end in the value. Partial
    derivatives may follow; without any it is differentiated through its steps.

        mish = Formula("x: x * tanh(softplus(x))")
        rounded = Formula("x, step: round(x / step) * step; d/dx = 1; d/dstep = 0")
    """

    __slots__ = ("_formula", "_text")

    def __init__(self, text: str) -> None:
        self._formula = _private.Formula(text)
        self._text = text

    def __call__(self, *inputs: ArrayLike) -> Tensor:
        """The value for each element of the inputs, which are promoted and broadcast together."""
        return self._formula.apply(inputs)

    def __repr__(self) -> str:
        return f"Formula({self._text!r})"

    def __reduce__(self) -> tuple[type[Formula], tuple[str]]:
        return type(self), (self._text,)
