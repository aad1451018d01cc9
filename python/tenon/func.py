"""Transforms of functions, with the signatures of `torch.func`. They nest in any order.

Arguments and results may be nested dictionaries, lists, tuples and named tuples. Whatever in them
is not a tensor passes through, unless it could be mistaken for a variable or a batch.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from . import _private
from ._tenon import Tensor, moveaxis
from ._tree import companions, flatten, passing_through, spread_axes, tensor_count, unflatten

if TYPE_CHECKING:
    from .nn import Module

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "hvp",
    "jacfwd",
    "jacrev",
    "jvp",
    "value_and_grad",
    "vjp",
    "vmap",
]

Function: TypeAlias = Callable[..., Any]
Argnums: TypeAlias = int | Sequence[int]


def _is_array(leaf: Any) -> bool:
    return hasattr(type(leaf), "__array__") and not isinstance(leaf, numbers.Number)


def _check_variables(op: str, structure: Any) -> None:
    """A float or an array that passed through would come back as its own gradient."""
    for leaf in passing_through(structure):
        is_inexact = isinstance(leaf, numbers.Complex) and not isinstance(leaf, numbers.Integral)
        if is_inexact or _is_array(leaf):
            raise TypeError(
                f"{op}: there is a {leaf.__class__.__name__} among the variables; "
                "use asarray, or pass it some other way if it is a constant"
            )


class _Flat:
    """A function of one tree as the library calls it, from tensors to tensors. It keeps the
    structures of what the function gave."""

    __slots__ = ("aux", "func", "has_aux", "inputs", "op", "output_count", "outputs", "tensors")

    def __init__(self, op: str, func: Callable[[Any], Any], tree: Any, has_aux: bool) -> None:
        self.op, self.func, self.has_aux = op, func, has_aux
        self.tensors, self.inputs = flatten(tree)
        if not isinstance(tree, Tensor):
            _check_variables(op, self.inputs)

    def __call__(self, tensors: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        output = self.func(unflatten(self.inputs, tensors))
        aux: Any = []
        if self.has_aux:
            if not isinstance(output, tuple | list) or len(output) != 2:
                raise TypeError(f"{self.op}: with has_aux the function must return (output, aux)")
            aux, self.aux = flatten(output[1])
            output = output[0]
        outputs, self.outputs = flatten(output)
        if not outputs:
            kind = type(output).__name__
            raise TypeError(f"{self.op}: the function returned a {kind} with no tensor in it")
        self.output_count = len(outputs)
        return outputs, aux

    def aux_from(self, tensors: Sequence[Tensor]) -> tuple[Any, ...]:
        """What `has_aux` adds to a tuple of results."""
        return (unflatten(self.aux, tensors),) if self.has_aux else ()


def _of_chosen(
    op: str, func: Function, argnums: Argnums, has_aux: bool, args: Any, kwargs: Any
) -> _Flat:
    """`func` as a function of the arguments that `argnums` chooses."""
    places = [argnums] if isinstance(argnums, int) else argnums
    if not places or not all(-len(args) <= place < len(args) for place in places):
        raise ValueError(f"{op}: argnums is {argnums}, for {len(args)} positional arguments")
    if len({place % len(args) for place in places}) < len(places):
        raise ValueError(f"{op}: argnums {argnums} chooses an argument twice")

    def call(chosen: Any) -> Any:
        full = list(args)
        for place, value in zip(places, [chosen] if isinstance(argnums, int) else chosen):
            full[place] = value
        return func(*full, **kwargs)

    for place in places:
        if not isinstance(args[place], Tensor) and not flatten(args[place])[0]:
            kind = type(args[place]).__name__
            raise TypeError(f"{op}: argument {place} is a {kind} with no tensor in it; use asarray")
    chosen = args[argnums] if isinstance(argnums, int) else tuple(args[i] for i in places)
    return _Flat(op, call, chosen, has_aux)


def _named_after(func: Function, transformed: Function) -> Function:
    """What functools.wraps does that matters here, in a tenth of the time."""
    transformed.__name__ = getattr(func, "__name__", transformed.__name__)
    transformed.__doc__ = func.__doc__
    return transformed


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives the gradient of `func`, a real scalar, by the chosen arguments.

    With `has_aux`, `func` returns (output, aux), and this gives (gradient, aux).
    """

    def gradient(*args: Any, **kwargs: Any) -> Any:
        flat = _of_chosen("grad", func, argnums, has_aux, args, kwargs)
        results = _private.Function(flat).grad(flat.tensors)
        grads = unflatten(flat.inputs, results)
        return (grads, *flat.aux_from(results[len(flat.tensors) :])) if has_aux else grads

    return _named_after(func, gradient)


def value_and_grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, giving (value, gradient), or with `has_aux` ((value, aux), gradient)."""

    def both(*args: Any, **kwargs: Any) -> Any:
        flat = _of_chosen("value_and_grad", func, argnums, has_aux, args, kwargs)
        value, *rest = _private.Function(flat).value_and_grad(flat.tensors)
        aux = flat.aux_from(rest[len(flat.tensors) :])
        return (value, *aux) if has_aux else value, unflatten(flat.inputs, rest)

    return _named_after(func, both)


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """`value_and_grad` with its two results the other way round."""
    both = value_and_grad(func, argnums, has_aux)
    return _named_after(func, lambda *args, **kwargs: both(*args, **kwargs)[::-1])


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """(output, pullback), and then aux with `has_aux`. The pullback takes a gradient like the
    output, and gives a tuple with one for each primal. It can be called many times."""
    flat = _Flat("vjp", lambda args: func(*args), primals, has_aux)
    results, pull = _private.Function(flat).vjp(flat.tensors)
    inputs, outputs = flat.inputs, flat.outputs

    def pullback(cotangents: Any) -> Any:
        seeds = companions(outputs, cotangents, "vjp: the gradients do not match the output")
        return unflatten(inputs, pull.invoke(seeds))

    return unflatten(outputs, results), pullback, *flat.aux_from(results[flat.output_count :])


def _with_tangents(
    op: str, func: Function, primals: Any, tangents: Any, has_aux: bool
) -> tuple[_Flat, list[Tensor]]:
    if not isinstance(primals, tuple | list):
        raise TypeError(f"{op}: primals must be a tuple of arguments, not {type(primals).__name__}")
    flat = _Flat(op, lambda args: func(*args), tuple(primals), has_aux)
    return flat, companions(flat.inputs, tangents, f"{op}: the tangents do not match the primals")


def jvp(
    func: Function, primals: Sequence[Any], tangents: Sequence[Any], *, has_aux: bool = False
) -> tuple[Any, ...]:
    """The output of `func(*primals)` and its derivative along `tangents`; then aux."""
    flat, seeds = _with_tangents("jvp", func, primals, tangents, has_aux)
    results = _private.Function(flat).jvp(flat.tensors, seeds)
    count = flat.output_count
    derivative = unflatten(flat.outputs, results[count:])
    return unflatten(flat.outputs, results), derivative, *flat.aux_from(results[2 * count :])


def hvp(
    func: Function, primals: Sequence[Any], tangents: Sequence[Any], *, has_aux: bool = False
) -> Any:
    """The Hessian of the scalar `func(*primals)` times `tangents`, as a tuple like `primals`.
    With `has_aux`, (that, aux)."""
    flat, seeds = _with_tangents("hvp", func, primals, tangents, has_aux)
    results = _private.Function(flat).hvp(flat.tensors, seeds)
    products = unflatten(flat.inputs, results)
    return (products, *flat.aux_from(results[len(seeds) :])) if has_aux else products


def _jacobian(
    op: Literal["jacrev", "jacfwd"], func: Function, argnums: Argnums, has_aux: bool
) -> Function:
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        flat = _of_chosen(op, func, argnums, has_aux, args, kwargs)
        results = iter(_private.Function(flat).jacobian(flat.tensors, op == "jacfwd"))
        rows = [unflatten(flat.inputs, results) for _ in range(flat.output_count)]
        blocks = unflatten(flat.outputs, rows)
        return (blocks, *flat.aux_from(list(results))) if has_aux else blocks

    return _named_after(func, jacobian)


def jacrev(func: Function, argnums: Argnums = 0, *, has_aux: bool = False) -> Function:
    """The function that gives the Jacobian of `func` in reverse mode: a tree like the output, of
    trees like the chosen arguments, of blocks with an output's axes and then an input's. A complex
    tensor counts as real, with a last axis of (real, imaginary)."""
    return _jacobian("jacrev", func, argnums, has_aux)


def jacfwd(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """`jacrev` in forward mode, which is faster where inputs are fewer than outputs."""
    return _jacobian("jacfwd", func, argnums, has_aux)


def hessian(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """`jacfwd` of `jacrev`."""
    return jacfwd(jacrev(func, argnums, has_aux=has_aux), argnums, has_aux)


class _Default(int):
    """A default axis, which can be told from one that was given."""


_ZERO = _Default()


def _either(name: str, dims: Any, axes: Any) -> Any:
    if dims is not _ZERO and axes is not _ZERO:
        raise TypeError(f"vmap: {name}_dims and {name}_axes are one argument; give only one")
    return dims if axes is _ZERO else axes


def vmap(
    func: Function,
    in_dims: Any = _ZERO,
    out_dims: Any = _ZERO,
    randomness: Literal["error", "same", "different"] = "error",
    *,
    chunk_size: int | None = None,
    in_axes: Any = _ZERO,
    out_axes: Any = _ZERO,
) -> Function:
    """The function that maps `func` over an axis of its positional arguments. `func` runs once, on
    whole batches, or once for every `chunk_size` entries.

    `in_dims` (or `in_axes`) has the mapped axis of each argument, and `out_dims` (or `out_axes`)
    its place in each result; None is for what is not mapped. Each is a tree, in which an axis may
    stand for a whole branch. `randomness` says what a random draw does across the batch.
    """
    in_dims, out_dims = _either("in", in_dims, in_axes), _either("out", out_dims, out_axes)
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"vmap: chunk_size must be positive or None, not {chunk_size}")

    def mapped(*args: Any, **kwargs: Any) -> Any:
        tensors, inputs = flatten(args)
        axes = spread_axes(inputs, in_dims, "vmap: in_dims does not match the arguments")
        _check_mappable(args, inputs, in_dims)
        outputs: Any = None
        places: list[int | Tensor] = []  # a result's axis, or itself if it is not mapped

        def body(entries: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            nonlocal outputs
            results, outputs = flatten(func(*unflatten(inputs, entries), **kwargs))
            wanted = spread_axes(outputs, out_dims, "vmap: out_dims does not match the results")
            places[:] = [_unmapped(t) if at is None else at for t, at in zip(results, wanted)]
            return [t for t, at in zip(results, wanted) if at is not None], []

        codes = [_NO_AXIS if axis is None else axis for axis in axes]
        batches = iter(_private.Function(body).vmap(tensors, codes, randomness, chunk_size or 0))
        placed = (at if isinstance(at, Tensor) else _move(next(batches), at) for at in places)
        return unflatten(outputs, placed)

    return _named_after(func, mapped)


_NO_AXIS = _private.no_axis()


def _check_mappable(args: Sequence[Any], structure: Any, in_dims: Any) -> None:
    """An array or an object that passed through whole would silently not be mapped."""
    for place, (arg, part) in enumerate(zip(args, structure[2:])):
        if isinstance(arg, Tensor):
            continue
        axes = in_dims[place] if isinstance(in_dims, tuple | list) else in_dims
        is_plain = arg is None or isinstance(arg, int | float | complex | str)
        if axes is not None and not is_plain and not callable(arg) and not tensor_count(part):
            raise TypeError(
                f"vmap: argument {place} is a {type(arg).__name__} with no tensor in it to map; "
                "use asarray, or give it None in in_dims"
            )
        if isinstance(axes, int) and any(map(_is_array, passing_through(part))):
            raise TypeError(
                f"vmap: argument {place} holds an array that is not a tensor; "
                "use asarray, or give it None in in_dims"
            )


def _unmapped(result: Tensor) -> Tensor:
    if _private.is_mapped(result):
        raise ValueError("vmap: a result depends on a mapped input, so its out_dims cannot be None")
    return result


def _move(batch: Tensor, axis: int) -> Tensor:
    return moveaxis(batch, 0, axis) if axis else batch


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Calls `module` with the named tensors in place of its own, which are put back afterwards.
    No other thread may use the module meanwhile.

    With `tie_weights`, one name of a tied weight stands for all of them. With `strict`, every
    parameter and buffer must be given.
    """
    dicts = parameter_and_buffer_dicts
    given: dict[str, Tensor] = {}
    for part in [dicts] if isinstance(dicts, Mapping) else dicts:
        if repeated := given.keys() & part.keys():
            raise ValueError(f"functional_call: {sorted(repeated)} are given twice")
        given.update(part)
    slots = {
        f"{path}.{name}" if path else name: (vars(owner), name, t)
        for path, owner in module._walk("")
        for name, t in owner._own(Tensor)
    }
    if unknown := given.keys() - slots.keys():
        raise KeyError(f"functional_call: the module has no tensors named {sorted(unknown)}")
    if tie_weights:
        tied = {id(slots[path][2]): t for path, t in given.items()}
        if clashes := [path for path, t in given.items() if tied[id(slots[path][2])] is not t]:
            raise ValueError(f"functional_call: {clashes} are tied to weights given other values")
        given = {path: tied[id(old)] for path, (_, _, old) in slots.items() if id(old) in tied}
    if strict and (
        missing := {*dict(module.named_parameters()), *dict(module.named_buffers())} - given.keys()
    ):
        raise KeyError(f"functional_call: {sorted(missing)} are missing")
    try:
        for path, t in given.items():
            slots[path][0][slots[path][1]] = t
        return module(*(args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
    finally:
        for path in given:
            attributes, name, old = slots[path]
            attributes[name] = old
