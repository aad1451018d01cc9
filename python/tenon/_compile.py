"""`compile`: recording a function once, and replaying it.

The library keeps a plan for each set of layouts and modes. This file keeps a compiled function of
the library's, a variant, for each set of what Python code can tell apart: the shapes, the arguments
that are not tensors, the state that _watch.py guards, and the branches taken on floats.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import threading
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, Literal, NamedTuple, ParamSpec, TypeVar, overload

from . import _private, _tenon
from ._floats import FloatInput, Step, Tape, run_tape
from ._private import flatten, guards_hold, is_recording, is_transforming, same, shapes, unflatten
from ._recording import Recording, this_thread
from ._tenon import Tensor, empty
from ._tree import other_leaves
from ._watch import Guard, Watcher, Wrapper
from .nn import Module

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
AnyModule = TypeVar("AnyModule", bound=Module)

_MOST_VARIANTS = 32
_MOST_ENDINGS = 64  # in one variant
_MOST_UNUSED = 6  # variants for the same arguments, before recording more looks like a waste
_PAUSES = 16, 1024  # the first and longest run of eager calls between such recordings

_clock = itertools.count(1)


class CompileStats(NamedTuple):
    """What a compiled function has done. The last three are of the latest plan to be used."""

    recordings: int
    replays: int
    eager_calls: int
    why_eager: str | None  # the reason for the latest of those
    plans: int
    launches_recorded: int
    launches: int  # left after removing and fusing
    work_bytes: int  # for all that is neither an input nor a result


class _Ending(NamedTuple):
    """What a recording leaves for Python to do after its plan has run."""

    structure: Any  # of the result
    steps: tuple[Step, ...]
    floats: tuple[tuple[int, int], ...]  # a place among the result's leaves, and on the tape
    options: tuple[tuple[_private.Optimizer, int, str, int], ...]  # likewise, for optimizers

    def finish(self, tensors: Sequence[Any], arguments: list[Any]) -> Any:
        if self.floats or self.options:
            values, tensors = run_tape(self.steps, _floats_among(arguments)), list(tensors)
            assert values is not None
            for leaf, place in self.floats:
                tensors.insert(leaf, values[place])
            for optimizer, group, name, place in self.options:
                optimizer.set_option(group, name, values[place])
        return unflatten(self.structure, tensors)


def _floats_among(leaves: list[Any]) -> list[float]:
    return [float(leaf) for leaf in leaves if not isinstance(leaf, Tensor)]


class _Variant:
    """Its conditions, guards and tapes, are those of all its recordings.

    A thread checks them before it asks for a plan, so it must not find one that has come since,
    with more conditions. Hence one thread at a time uses a variant until that is sealed, by its
    first plan, and after that a recording which needs more is not kept.
    """

    def __init__(self, key: Any) -> None:
        self.key = key
        self.compiled = _private.compiled()
        self.guards: tuple[Guard, ...] = ()
        self.tapes: list[tuple[Step, ...]] = []
        self.endings: list[_Ending] = []
        self.obstacle: str | None = None
        self.last_used = next(_clock)
        self.is_reused = self.is_sealed = False
        self._turn = threading.Lock()
        self._guards: dict[object, Guard] = {}

    def holds(self, leaves: list[Any]) -> bool:
        for steps in self.tapes:
            if run_tape(steps, _floats_among(leaves)) is None:
                return False
        return guards_hold(self.guards)

    @contextlib.contextmanager
    def turn(self) -> Iterator[bool]:
        """Whether this call has the variant to itself. It never waits, so it cannot deadlock."""
        is_ours = self._turn.acquire(blocking=False)
        try:
            yield is_ours
        finally:
            if is_ours:
                self._turn.release()

    def covers(self, guards: dict[object, Guard], steps: tuple[Step, ...]) -> bool:
        return guards.keys() <= self._guards.keys() and self._has_tape(steps)

    def _has_tape(self, steps: tuple[Step, ...]) -> bool:
        return not steps or any(same(steps, known) for known in self.tapes)

    def add_conditions(self, guards: dict[object, Guard], steps: tuple[Step, ...] = ()) -> None:
        self._guards = guards | self._guards
        self.guards = tuple(self._guards.values())
        if not self._has_tape(steps):
            self.tapes.append(steps)

    def successor(self) -> _Variant:
        """One with the same conditions, and no plans yet."""
        fresh = _Variant(self.key)
        fresh.add_conditions(self._guards)
        fresh.tapes = self.tapes.copy()
        return fresh

    def add_ending(self, ending: _Ending) -> int:
        for number, known in enumerate(self.endings):
            if same(tuple(known), tuple(ending)):
                return number
        self.endings.append(ending)
        return len(self.endings) - 1


def _containers(tree: Any, structure: Any) -> Iterator[Any]:
    """The lists and dictionaries that `flatten` took apart."""
    if type(structure) is tuple and len(structure) > 1:
        if not isinstance(tree, tuple):
            yield tree
        for child, part in zip(_items(tree)[1], structure[2:]):
            yield from _containers(child, part)


def _items(container: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    if isinstance(container, dict):
        return tuple(container), tuple(container.values())
    return (), tuple(container)


class _Copies:
    """A recording works on copies of the lists and dictionaries among the arguments."""

    def __init__(self, tree: Any, key: Any, leaves: list[Any], stand_ins: list[Any]) -> None:
        self.tree = unflatten(key, stand_ins)
        pairs = list(zip(_containers(self.tree, key), _containers(tree, key)))
        self._watched = [(copy, original, _items(copy)) for copy, original in pairs]
        self._pairs = [*pairs, *zip(stand_ins, leaves)]

    def write_back(self) -> bool:
        """Makes any change to a copy in its original too, and tells whether there was one."""
        changed = [pair for *pair, before in self._watched if not same(_items(pair[0]), before)]
        originals = {id(copy): original for copy, original in self._pairs}
        for copy, original in changed:
            keys, values = _items(copy)
            restored = [originals.get(id(value), value) for value in values]
            if isinstance(original, dict):
                original.clear()
                original.update(zip(keys, restored))
            else:
                original[:] = restored
        return bool(changed)


def _split_result(result: Any, tape: Tape) -> tuple[list[Tensor], Any, tuple[tuple[int, int], ...]]:
    leaves, structure = flatten(result, True)
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    floats = [(i, tape.place_of(x)) for i, x in enumerate(leaves) if not isinstance(x, Tensor)]
    return tensors, structure, tuple(floats)


class _Call:
    """One call, as the body that the library runs when it has no plan for it."""

    result: tuple[Any, ...] = ()  # or the function's, if it ran eagerly
    ending: _Ending | None = None  # if it was recorded
    recording: Recording | None = None

    def __init__(
        self, owner: Compiled[..., Any], variant: _Variant, tree: Any, leaves: list[Any]
    ) -> None:
        self.owner, self.variant, self.tree, self.leaves = owner, variant, tree, leaves

    def run(self) -> Any:
        try:
            tensors = self.variant.compiled.call_compiled(self.leaves, self)
        except BaseException:
            if self.recording:
                self.recording.keep_options()
            raise
        if self.result:
            return self.result[0]
        self.owner._counts[self.ending is None] += 1
        return (self.ending or self.variant.endings[len(tensors[-1])]).finish(tensors, self.leaves)

    def __call__(self, inputs: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        if is_recording():
            return self._record(inputs)
        why = self.variant.obstacle or self.variant.compiled.stats()[0]
        self.owner._count_eager(why)
        if "meta tensor" not in why:
            self.owner._warn(why, 5)
        args, kwargs = self.tree
        self.result = (self.owner.__wrapped__(*args, **kwargs),)
        return [], []

    def _record(self, inputs: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        arguments, watcher = self.variant.key[0], Watcher()
        is_float = [not isinstance(leaf, Tensor) for leaf in self.leaves]
        tape = Tape(_floats_among(self.leaves), list(itertools.compress(inputs, is_float)))
        numbers = (FloatInput(tape, place) for place in itertools.count())
        stand_ins = [next(numbers) if chosen else t for t, chosen in zip(inputs, is_float)]
        copies = _Copies(self.tree, arguments, self.leaves, stand_ins)
        watcher.probe(_tenon, operator.methodcaller("get_default_dtype"), "the default dtype")
        watcher.expose([self.owner.__wrapped__], self.owner._name)
        watcher.expose(other_leaves(arguments), "an argument")
        recording = self.recording = this_thread.recording = Recording(watcher, tape)
        try:
            with watcher:
                result = self.owner.__wrapped__(*copies.tree[0], **copies.tree[1])
            tensors, structure, floats = _split_result(result, tape)
            options = [(*option, tape.place_of(x)) for option, x in recording.options.items()]
        finally:
            this_thread.recording = None
            tape.tensors.clear()
            if copies.write_back():
                watcher.obstacle = "it changes a list or dictionary among its arguments"
        self.ending = _Ending(structure, tuple(tape.steps), floats, tuple(options))
        watcher.settle()
        with self.owner._lock:
            number = self._keep(watcher, self.ending)
        if number is None:
            _private.forbid_replay()
        # A replay gives back a meta tensor as it is, and so can tell which ending is its own.
        return tensors, [empty(number or 0, device="meta")]

    def _keep(self, watcher: Watcher, ending: _Ending) -> int | None:
        """Makes the variant fit to have this recording's plan, and gives its ending's number."""
        variant = self.variant
        is_covered = variant.covers(watcher.guards, ending.steps)
        watcher.expose_result(other_leaves(ending.structure))
        variant.obstacle = watcher.obstacle
        if watcher.obstacle:
            variant.add_conditions(watcher.guards)
            return None
        if variant.is_sealed and (not is_covered or len(variant.endings) == _MOST_ENDINGS):
            self.owner._drop(variant)
            self.owner._add(variant.successor()).add_conditions(watcher.guards, ending.steps)
            return None
        variant.add_conditions(watcher.guards, ending.steps)
        variant.is_sealed = True
        return variant.add_ending(ending)


class _Methods(dict[object, "Compiled[..., Any]"], Wrapper):
    """An object's own compiled methods, which go when it does. A copy starts with none."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Methods, ()


class Compiled(Wrapper, Generic[Arguments, Result]):
    """What `compile` makes of a function."""

    def __init__(self, function: Callable[Arguments, Result]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._name: str = getattr(function, "__name__", type(function).__name__)
        self._lock = threading.RLock()
        self._variants: list[_Variant] = []  # replaced, never changed, so that any thread can read
        self._counts = [0, 0, 0]  # recordings, replays and eager calls
        self._why_eager: str | None = None
        self._has_warned = False
        self._pause, self._paused_for = _PAUSES[0], 0

    def __call__(self, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        function: Callable[Arguments, Result] = self.__wrapped__
        if is_recording():
            return function(*args, **kwargs)
        if is_transforming():
            self._count_eager("it was called inside a transform, a checkpoint or the debug mode")
            return function(*args, **kwargs)
        tree = args, kwargs
        leaves, structure = flatten(tree, True)
        key = structure, shapes(leaves)
        result: Result
        for variant in self._variants:
            was_sealed = variant.is_sealed
            if same(variant.key, key) and variant.holds(leaves):
                variant.last_used, variant.is_reused = next(_clock), True
                if not was_sealed:
                    break
                result = _Call(self, variant, tree, leaves).run()
                return result
        else:
            if self._should_wait(key):
                return function(*args, **kwargs)
            variant = self._add(_Variant(key))
        with variant.turn() as is_ours:
            if is_ours and variant.holds(leaves):
                result = _Call(self, variant, tree, leaves).run()
                return result
        self._count_eager(variant.obstacle or "another call was recording it")
        return function(*args, **kwargs)

    def _should_wait(self, key: Any) -> bool:
        """Whether to run eagerly for now, since the latest recordings were never used again."""
        variants = self._variants
        unused = [variant for variant in variants if not variant.is_reused]
        if sum(same(variant.key, key) for variant in unused) >= _MOST_UNUSED:
            why = (
                "a variable or float that it needs the value of keeps changing; pass it in a tensor"
            )
        elif len(variants) == _MOST_VARIANTS and _oldest(variants) in unused:
            why = "a shape, or an argument that is neither a tensor nor a float, keeps changing"
        else:
            return False
        self._paused_for += 1
        if self._paused_for > self._pause:
            self._pause, self._paused_for = min(2 * self._pause, _PAUSES[1]), 0
            self._drop(_oldest(unused))
            return False
        self._count_eager(why)
        self._warn(why, 4)
        return True

    def _add(self, variant: _Variant) -> _Variant:
        with self._lock:
            if len(self._variants) == _MOST_VARIANTS:
                self._drop(_oldest(self._variants))
            self._variants = [*self._variants, variant]
        return variant

    def _drop(self, variant: _Variant) -> None:
        with self._lock:
            self._variants = [other for other in self._variants if other is not variant]

    def _count_eager(self, why: str) -> None:
        self._counts[2] += 1
        self._why_eager = why

    def _warn(self, why: str, stacklevel: int) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = f"compile: {self._name} runs eagerly, since {why}"
            warnings.warn(message, RuntimeWarning, stacklevel=stacklevel)

    def stats(self) -> CompileStats:
        """How the calls so far were run, and the size of the latest plan."""
        rows = [variant.compiled.stats() for variant in sorted(self._variants, key=_last_use)]
        latest = rows[-1][2:] if rows else (0, 0, 0)
        plans = sum(row[1] for row in rows)
        return CompileStats._make([*self._counts, self._why_eager, plans, *latest])

    def dump(self, format: Literal["text", "graphviz"] = "text") -> str:
        """The latest plan to be used."""
        latest = max(self._variants, key=_last_use, default=_Variant(None))
        return latest.compiled.dump(format)

    def reset(self) -> None:
        """Forgets every plan, and lets go of the objects that they were made for."""
        self._variants = []

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Compiled[Arguments, Result]: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Compiled[..., Result]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None or not hasattr(self.__wrapped__, "__get__"):
            return self
        if is_recording() or not hasattr(instance, "__dict__") or isinstance(instance, type):
            return types.MethodType(self, instance)
        methods = vars(instance).get("_compiled_methods")
        if methods is None:
            methods = vars(instance).setdefault("_compiled_methods", _Methods())
        own = methods.get(self) or methods.setdefault(self, Compiled(self.__wrapped__))
        return types.MethodType(own, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function is pickled by its name. A copy of any other starts with no plans."""
        function = self.__wrapped__
        named = getattr(function, "__globals__", {}).get(self._name)
        return self._name if named is self else (Compiled, (function,))

    def __repr__(self) -> str:
        return f"<compiled {self.__wrapped__!r}>"


def _last_use(variant: _Variant) -> int:
    return variant.last_used


def _oldest(variants: list[_Variant]) -> _Variant:
    return min(variants, key=_last_use)


def _compile_module(module: AnyModule) -> AnyModule:
    """An object of a subclass that has the very same attributes, and a compiled call."""
    kind, compiled = type(module), Compiled(module)
    members: dict[str, Any] = {
        name: staticmethod(getattr(compiled, name))
        for name in ("stats", "dump", "reset")
        if not hasattr(kind, name)
    }
    members["__module__"] = kind.__module__
    members["__call__"] = staticmethod(compiled)
    members["__reduce_ex__"] = lambda self, protocol: (_compile_module, (module,))
    subclass = types.new_class(kind.__name__, (kind,), None, lambda names: names.update(members))
    twin: AnyModule = object.__new__(subclass)
    object.__setattr__(twin, "__dict__", vars(module))
    return twin


@overload
def compile(function: AnyModule, /) -> AnyModule: ...  # type: ignore[overload-overlap]
@overload
def compile(function: Callable[Arguments, Result], /) -> Compiled[Arguments, Result]: ...
def compile(function: Any, /) -> Any:
    """The function, method or module that does what `function` does, faster. It may be a whole
    training step, with zero_grad, backward and the optimizer's step, or may nest transforms. Its
    results may be differentiated from outside, and that backward pass is compiled too.

    The first call records the kernels that it asks for, and later calls run a plan of them. Tensor
    and float arguments are inputs of the plan, and so are the tensors that it reaches by itself.
    It is recorded again for other shapes, modes or arguments, and when Python state that it read
    has changed. If it changes such state itself, it runs eagerly, with a warning.

    The result has the methods `stats`, `dump` and `reset`. A compiled module shares all its
    attributes with the original.
    """
    if not callable(function):
        raise TypeError(f"compile: expected a function or a module, not {type(function).__name__}")
    return _compile_module(function) if isinstance(function, Module) else Compiled(function)
