"""`compile`: recording a function once, and replaying it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from . import _private
from ._tenon import Tensor
from ._tree import flatten, unflatten


class compile:
    """The function that does what `function` does, faster."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._handles: dict[Any, _private.Function] = {}
        self._results: dict[Any, Any] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, key = flatten((args, kwargs))

        def body(inputs: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            args, kwargs = unflatten(key, inputs)
            outputs, self._results[key] = flatten(self._function(*args, **kwargs))
            return outputs, []

        if key not in self._handles:
            self._handles[key] = _private.compiled()
        results = self._handles[key].call_compiled(leaves, body)
        return unflatten(self._results[key], results)
