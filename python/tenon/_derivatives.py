"""Backward passes, and the hooks and checks for NaN that run in them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from . import _private
from ._recording import this_thread
from ._tenon import Tensor, zeros_like
from .func import vmap

Tensors: TypeAlias = Tensor | Iterable[Tensor]
Seeds: TypeAlias = Tensor | Iterable[Tensor | None] | None


def as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple | list) else (values,)


def listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """`Tensor.backward` from several outputs, each with its upstream gradient. If `inputs` are
    given, only those leaves collect a gradient."""
    if inputs is None:
        _private.backward(tensors, grad_tensors, retain_graph, create_graph)
        return
    leaves = list({id(leaf): leaf for leaf in listed(inputs)}.values())
    grads = grad(tensors, leaves, grad_tensors, retain_graph, create_graph, allow_unused=True)
    for leaf, new in zip(leaves, grads):
        if new is not None:
            leaf.grad = new.clone() if leaf.grad is None else leaf.grad + new


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Tensor, ...]:
    """The gradients of `outputs` by each of `inputs`. No leaf changes.

    An input that no output depends on is an error, or gets None with `allow_unused`, or zeros with
    `materialize_grads`. With `is_grads_batched`, the first axis of `grad_outputs` is mapped over.
    """
    if is_grads_batched:
        pull = functools.partial(
            grad,
            outputs,
            listed(inputs),
            retain_graph=retain_graph,
            create_graph=create_graph,
            allow_unused=allow_unused,
            materialize_grads=materialize_grads,
        )
        batches: tuple[Tensor, ...] = vmap(pull)(grad_outputs)
        return batches
    if not materialize_grads:
        return _private.grad(
            outputs,
            inputs,
            grad_outputs,
            retain_graph,
            create_graph,
            allow_unused=bool(allow_unused),
        )
    targets = listed(inputs)
    grads = grad(outputs, targets, grad_outputs, retain_graph, create_graph, allow_unused=True)
    return tuple(zeros_like(x) if g is None else g for x, g in zip(targets, grads))


# Hooks


class RemovableHandle:
    """`remove` stops a hook, and so does the end of a `with` block."""

    def __init__(self, hook: _private.Hook) -> None:
        self._hook = hook

    def remove(self) -> None:
        self._hook.remove()

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class _Hook:
    def __init__(self, function: Callable[[Tensor], Tensor | None]) -> None:
        self._function = function
        self._made_in = this_thread.recording and this_thread.recording.identity

    def __call__(self, gradient: Tensor) -> Tensor | None:
        # Only the library leads to an older hook, so a recording would not find its state.
        recording = this_thread.recording
        if recording and recording.identity is not self._made_in:
            recording.watcher.expose_now([self._function], "a hook")
        return self._function(gradient)


def register_hook(tensor: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    if not callable(hook):
        raise TypeError(f"register_hook: expected a function, not {type(hook).__name__}")
    return RemovableHandle(_private.add_hook(tensor, _Hook(hook)))


# Anomalies

is_anomaly_enabled = _private.is_anomaly_enabled


class detect_anomaly:
    """A context manager, inside which the first op of this thread that gives a NaN from inputs
    without one fails, forward or backward. It is slow."""

    _mode = True

    def __enter__(self) -> None:
        self._outer = is_anomaly_enabled()
        _private.set_detect_anomaly(self._mode)

    def __exit__(self, *exception: object) -> None:
        _private.set_detect_anomaly(self._outer)


class set_detect_anomaly(detect_anomaly):
    """Switches that on or off at once; as a context manager, only inside it."""

    def __init__(self, mode: bool) -> None:
        self._mode = mode
        super().__enter__()

    def __enter__(self) -> None:
        pass
