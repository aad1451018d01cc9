"""Functions whose derivatives the user supplies, or has worked out again in the backward pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from . import _private
from ._derivatives import as_tuple
from ._tenon import Tensor, broadcast_to, zeros
from ._tree import flatten, unflatten

Result = TypeVar("Result")
Lists: TypeAlias = tuple[list[Tensor], list[Tensor]]


class FunctionCtx:
    """What a Function's forward leaves for its other methods. It takes any attribute."""

    def __init__(self, args: Sequence[Any]) -> None:
        self.needs_input_grad = tuple(isinstance(x, Tensor) and x.requires_grad for x in args)
        self._to_save: dict[str, tuple[Tensor | None, ...]] = {}
        self._constant: list[Tensor] = []
        self._saved: tuple[Tensor | None, ...] | None = None

    def _save(self, rule: str, tensors: tuple[Tensor | None, ...]) -> None:
        for t in tensors:
            if not isinstance(t, Tensor | None):
                raise TypeError(f"only tensors are saved; set a {type(t).__name__} as an attribute")
        self._to_save[rule] = tensors

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keeps inputs, outputs or other tensors, so that they stay differentiable and a later
        write into them is an error. `jvp` gets them too, unless `save_for_forward` is called."""
        self._save("backward", tensors)

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """The same, for `jvp` alone."""
        self._save("jvp", tensors)

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        self._constant += outputs

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        if self._saved is None:
            raise RuntimeError("saved_tensors can be read only in backward and jvp")
        return self._saved

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the context has no attribute {name!r}")


def _layouts(values: Sequence[Any]) -> list[Any]:
    """The layout of each tensor, without its memory; None for anything else."""
    return [(x.shape, x.dtype, x.device) if isinstance(x, Tensor) else None for x in values]


class _Rule:
    """A Function's backward or jvp as the library calls it: from all the saved tensors and a seed
    for each tensor among `sources`, to a derivative for each among `targets`."""

    def __init__(
        self,
        method: Callable[..., Any],
        ctx: FunctionCtx,
        saved: list[int | None],
        sources: list[Any],
        targets: list[Any],
    ) -> None:
        self._method, self._ctx, self._saved = method, ctx, saved
        self._sources, self._targets = sources, targets

    def __call__(self, tensors: Sequence[Tensor]) -> Lists:
        ctx, seed_count = self._ctx, len(self._sources) - self._sources.count(None)
        seeds = iter(tensors[len(tensors) - seed_count :])
        outer, ctx._saved = (
            ctx._saved,
            tuple(None if i is None else tensors[i] for i in self._saved),
        )
        try:
            results = as_tuple(self._method(ctx, *[x and next(seeds) for x in self._sources]))
        finally:
            ctx._saved = outer
        count = len(self._targets)
        if len(results) < count or any(extra is not None for extra in results[count:]):
            name = self._method.__qualname__
            raise RuntimeError(f"{name} returned {len(results)} derivatives, not {count}")
        return [self._filled(d, x) for d, x in zip(results, self._targets) if x], []

    def _filled(self, derivative: Any, layout: Any) -> Tensor:
        if derivative is None:
            shape, dtype, device = layout
            return broadcast_to(zeros((), dtype=dtype, device=device), shape)
        if not isinstance(derivative, Tensor):
            name, kind = self._method.__qualname__, type(derivative).__name__
            raise TypeError(f"{name} must return tensors or None, not a {kind}")
        return derivative


class Function:
    """An op with derivatives of your own. A subclass defines these static methods, and is called
    through `apply`:

        forward(ctx, *args), or forward(*args) and setup_context(ctx, args, output)
        backward(ctx, *output_gradients), giving a gradient or None for each argument
        jvp(ctx, *argument_tangents), giving a tangent or None for each output

    Ops in `forward` are recorded, so what it saves stays differentiable. Methods written with
    tensor ops work to any order, and under every transform.
    """

    forward: Callable[..., Any]
    setup_context: Callable[..., None] | None = None
    backward: Callable[..., Any] | None = None
    jvp: Callable[..., Any] | None = None

    @classmethod
    def apply(cls, *args: Any) -> Any:
        ctx = FunctionCtx(args)
        if cls.setup_context is None:
            output = cls.forward(ctx, *args)
        else:
            output = cls.forward(*args)
            cls.setup_context(ctx, args, output)
        outputs = output if isinstance(output, tuple) else (output,)
        constant = set(map(id, ctx._constant))
        derived = iter(cls._derive(ctx, args, outputs))
        results = [next(derived) if isinstance(y, Tensor) else y for y in outputs]
        results = [y.detach() if id(raw) in constant else y for y, raw in zip(results, outputs)]
        return tuple(results) if isinstance(output, tuple) else results[0]

    @classmethod
    def _derive(
        cls, ctx: FunctionCtx, args: Sequence[Any], outputs: Sequence[Any]
    ) -> Sequence[Tensor]:
        for_backward = ctx._to_save.get("backward", ())
        for_jvp = ctx._to_save.get("jvp", for_backward)
        ctx._to_save, ctx._constant = {}, []
        saved = {id(t): t for t in (*for_backward, *for_jvp) if t is not None}
        ins, outs = _layouts(args), _layouts(outputs)

        def rule(method: Any, own: Sequence[Any], *sides: list[Any]) -> _private.Function | None:
            places = [None if t is None else list(saved).index(id(t)) for t in own]
            return _private.Function(_Rule(method, ctx, places, *sides)) if method else None

        return _private.with_derivative(
            [x for x in args if isinstance(x, Tensor)],
            [y for y in outputs if isinstance(y, Tensor)],
            saved.values(),
            cls.__name__,
            rule(cls.backward, for_backward, outs, ins),
            rule(cls.jvp, for_jvp, ins, outs),
        )


def checkpoint(
    function: Callable[..., Result], *args: Any, use_reentrant: bool | None = None, **kwargs: Any
) -> Result:
    """`function(*args, **kwargs)`, saving nothing for backward: it runs again then, with the same
    random draws. Its inputs and weights must not change meanwhile. `use_reentrant` is ignored."""
    tensors, inputs = flatten((args, kwargs))
    outputs = None

    def body(entries: Sequence[Tensor]) -> Lists:
        nonlocal outputs
        positional, named = unflatten(inputs, entries)
        results, outputs = flatten(function(*positional, **named))
        return results, []

    results = _private.Function(body).checkpoint(tensors)
    result: Result = unflatten(outputs, results)
    return result
