"""What `tenon.autograd` has beyond the gradient mode, with PyTorch's names and arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from . import _private
from ._recording import this_thread
from ._status import Status
from ._tenon import Generator, Tensor, broadcast_to, randn, zeros, zeros_like
from ._tree import flatten, unflatten
from .func import vjp, vmap

Tensors: TypeAlias = Tensor | Iterable[Tensor]
Seeds: TypeAlias = Tensor | Iterable[Tensor | None] | None
Result = TypeVar("Result")
Lists: TypeAlias = tuple[list[Tensor], list[Tensor]]


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple | list) else (values,)


def _listed(tensors: Any) -> list[Any]:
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
    leaves = list({id(leaf): leaf for leaf in _listed(inputs)}.values())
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
            _listed(inputs),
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
    targets = _listed(inputs)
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


# Users' own derivatives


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
            results = _as_tuple(self._method(ctx, *[x and next(seeds) for x in self._sources]))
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


# Checks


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
    tensors, structure = flatten(_as_tuple(inputs))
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
    tensors, structure = flatten(_as_tuple(inputs))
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
        grad_outputs = [
            randn(y.shape, dtype=y.dtype, generator=source) for y in outputs_of(*variables)
        ]
    seeds = [seed.detach().requires_grad_() for seed in _listed(grad_outputs)]
    return gradcheck(pull, (variables, seeds), **options)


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
