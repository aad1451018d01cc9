"""The gradient mode of each thread, backward passes, and derivatives of your own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast, overload

from . import _private
from ._custom import Function, FunctionCtx, checkpoint
from ._derivatives import (
    RemovableHandle,
    backward,
    detect_anomaly,
    grad,
    is_anomaly_enabled,
    set_detect_anomaly,
)
from ._gradcheck import gradcheck, gradgradcheck
from ._tenon import is_grad_enabled

__all__ = [
    "Function",
    "FunctionCtx",
    "RemovableHandle",
    "backward",
    "checkpoint",
    "detect_anomaly",
    "enable_grad",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "is_anomaly_enabled",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]

Decorated = TypeVar("Decorated", bound=Callable[..., Any])


class _GradMode:
    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._outer: list[bool] = []

    def __enter__(self) -> None:
        self._outer.append(is_grad_enabled())
        _private.set_grad_enabled(self._enabled)

    def __exit__(self, *exception: object) -> None:
        _private.set_grad_enabled(self._outer.pop())

    def __call__(self, function: Decorated) -> Decorated:
        def run(*args: Any, **kwargs: Any) -> Any:
            with _GradMode(self._enabled):
                return function(*args, **kwargs)

        def run_generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            return (yield from self._drive(function(*args, **kwargs)))

        wrapper = run_generator if inspect.isgeneratorfunction(function) else run
        return cast(Decorated, functools.wraps(function)(wrapper))

    def _drive(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """The mode holds while the generator runs, and not while it waits."""
        resume: Callable[[Any], Any] = generator.send
        sent = None
        while True:
            try:
                with _GradMode(self._enabled):
                    item = resume(sent)
            except StopIteration as stop:
                return stop.value
            try:
                resume, sent = generator.send, (yield item)
            except BaseException as error:
                resume, sent = generator.throw, error


@overload
def no_grad() -> _GradMode: ...
@overload
def no_grad(function: Decorated, /) -> Decorated: ...
def no_grad(function: Callable[..., Any] | None = None, /) -> object:
    """A context manager or decorator, inside which this thread's ops are not recorded."""
    return _GradMode(False) if function is None else _GradMode(False)(function)


@overload
def enable_grad() -> _GradMode: ...
@overload
def enable_grad(function: Decorated, /) -> Decorated: ...
def enable_grad(function: Callable[..., Any] | None = None, /) -> object:
    """A context manager or decorator, inside which this thread's ops are recorded."""
    return _GradMode(True) if function is None else _GradMode(True)(function)


class set_grad_enabled(_GradMode):
    """Switches recording on or off at once; as a context manager or decorator, only inside it."""

    def __init__(self, mode: bool) -> None:
        super().__init__(mode)
        super().__enter__()

    def __enter__(self) -> None:
        if not self._outer:
            super().__enter__()

    def __call__(self, function: Decorated) -> Decorated:
        if self._outer:
            self.__exit__()
        return super().__call__(function)
