"""Float arguments of a compiled function, which are inputs of its plan.

While recording, each is a FloatInput. Its arithmetic is done twice: on a 0-d float64 tensor, which
ops take in its place, and on the host. A tape keeps the host's steps. Wherever the function looks
at an outcome, as in `if lr > 0`, the tape notes it, and a later call must come to the same.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from . import _private
from ._tenon import Tensor, asarray, float64

# A function, the places of its operands among the inputs and earlier steps, and nothing or a tuple
# of the outcome that it must have. With no function the step is that constant.
Step: TypeAlias = tuple[Callable[..., Any] | None, tuple[int, ...], tuple[Any, ...]]


def run_tape(steps: Sequence[Step], inputs: list[float]) -> list[Any] | None:
    """The inputs and the value of each step; None if the function would have gone another way."""
    values: list[Any] = inputs.copy()
    for function, places, outcome in steps:
        try:
            value = function(*[values[i] for i in places]) if function else outcome[0]
        except (ArithmeticError, ValueError):
            return None
        if not (_private.same(value, outcome[0]) if outcome else type(value) is float):
            return None
        values.append(value)
    return values


class Tape:
    def __init__(self, inputs: list[float], tensors: list[Tensor]) -> None:
        self.steps: list[Step] = []
        self.values: list[Any] = inputs.copy()
        self.tensors = dict(enumerate(tensors))  # empty once the recording is over

    def _add(self, step: Step, value: Any) -> int:
        self.steps.append(step)
        self.values.append(value)
        return len(self.values) - 1

    def place_of(self, number: Any) -> int:
        if type(number) is FloatInput and number._tape is self:
            return number._place
        constant = plain(number)
        return self._add((None, (), (constant,)), constant)

    def observe(self, function: Callable[..., Any], *operands: Any) -> Any:
        """An outcome for the host to see."""
        if not self.tensors:
            return function(*map(plain, operands))
        places = tuple(map(self.place_of, operands))
        try:
            value = function(*[self.values[i] for i in places])
        except (ArithmeticError, ValueError):
            return function(*map(plain, operands))  # which fails too, bound to these values
        self._add((function, places, (value,)), value)
        return value

    def compute(self, function: Callable[..., Any], *operands: Any) -> Any:
        """A float that is an input too."""
        if not self.tensors:
            return function(*map(plain, operands))
        places = tuple(map(self.place_of, operands))
        try:
            value = function(*[self.values[i] for i in places])
        except ArithmeticError:
            value = None
        if type(value) is not float:
            return function(*map(plain, operands))
        place = self._add((function, places, ()), value)
        self.tensors[place] = function(*map(self._tensor, places))
        return FloatInput(self, place)

    def _tensor(self, place: int) -> Tensor:
        if place in self.tensors:
            return self.tensors[place]
        return asarray(float(self.values[place]), dtype=float64)


def plain(number: Any) -> Any:
    """A FloatInput as a float, to which the recording is then bound; anything else as it is."""
    if type(number) is not FloatInput:
        return number
    tape: Tape = number._tape
    return tape.observe(float, number) if tape.tensors else tape.values[number._place]


def _binary(function: Callable[..., Any], is_input: bool, is_reflected: bool = False) -> Any:
    def method(self: FloatInput, other: Any) -> Any:
        if isinstance(other, Tensor):
            return NotImplemented
        operands = (other, self) if is_reflected else (self, other)
        if not isinstance(other, int | float):
            return function(*map(plain, operands))
        return (self._tape.compute if is_input else self._tape.observe)(function, *operands)

    return method


def _arithmetic(function: Callable[..., Any], is_input: bool = True) -> tuple[Any, Any]:
    return _binary(function, is_input), _binary(function, is_input, True)


def _observed(function: Any) -> Any:
    return lambda self, *others: self._tape.observe(function, self, *others)


class FloatInput:
    """Acts as a float. It is not one, since C code would read a float's value unseen."""

    __slots__ = ("_place", "_tape")

    def __init__(self, tape: Tape, place: int) -> None:
        self._tape, self._place = tape, place

    __class__ = property(lambda self: float)

    def _operand(self) -> Tensor | float:
        """What an op takes in its place."""
        tape = self._tape
        return tape.tensors[self._place] if tape.tensors else float(tape.values[self._place])

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, False)
    __mod__, __rmod__ = _arithmetic(operator.mod, False)
    __divmod__, __rdivmod__ = _arithmetic(divmod, False)
    __lt__, __gt__ = _arithmetic(operator.lt, False)
    __le__, __ge__ = _arithmetic(operator.le, False)
    __eq__, __ne__ = _binary(operator.eq, False), _binary(operator.ne, False)
    __float__, __int__, __bool__, __round__ = map(_observed, (float, int, bool, round))
    __floor__, __ceil__, __trunc__ = map(_observed, (math.floor, math.ceil, math.trunc))
    __repr__, __str__, __format__, __hash__ = map(_observed, (repr, str, format, hash))

    def __neg__(self) -> Any:
        return self._tape.compute(operator.neg, self)

    def __abs__(self) -> Any:
        return self._tape.compute(abs, self)

    def __pos__(self) -> FloatInput:
        return self

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        import numpy

        return numpy.array(plain(self), dtype)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return float, (plain(self),)

    def __getattr__(self, name: str) -> Any:
        getattr(float, name)  # a search for some protocol must not bind the recording
        return getattr(plain(self), name)


_private.set_float_input_type(FloatInput)
