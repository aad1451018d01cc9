"""Finds the Python state that one run of a function depends on, as guards that C can check.

A profile hook sees each function as it starts, and follows the paths in its bytecode (_paths.py)
through the objects that are older than the run. Whatever is on a path gets a guard, before the
function can change it. An object at the end of a path is exposed: any code may get hold of it, so
all its items are guarded, and each attribute whose name is loose in any function that runs.

If the guards still hold after the run, it changed nothing, and so a replay can stand for it for as
long as they hold.
"""

from __future__ import annotations

import datetime
import functools
import gc
import importlib.util
import inspect
import operator
import pickle
import random
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from . import _private
from ._files import TenonDict
from ._objects import (
    MUTABLE_CLASS,
    array_state,
    attributes_of,
    belongs_to_library,
    cell_value,
    class_dictionary,
    classes_of,
    is_dunder,
    is_library,
    may_hold_values,
    native_base,
    package_of,
    probe_for,
    slot_value,
)
from ._paths import Item, Path, Uses, attributes_in, uses_of
from ._tenon import Tensor
from .nn import Module, Parameter

# A guard is (kind, subject, detail, expected). A value that may be absent is a tuple of 0 or 1.
#   ENTRY     subject[detail] of a dictionary, which may be absent
#   CELL      the contents of a closure's cell, likewise
#   LIST      all the items
#   DICT      all the keys, which are `detail`, and values
#   INSTANCE  the type and the attribute dictionary, which are `detail`, and the keys of that
#   PROBE     detail(subject)
ENTRY, CELL, LIST, DICT, INSTANCE, PROBE = range(6)
Guard: TypeAlias = tuple[int, Any, Any, Any]

_ATOMS = {
    *(type(None), bool, int, float, complex, str, bytes, range, Tensor),
    *(types.CodeType, types.FrameType, types.TracebackType, types.GetSetDescriptorType),
    *(types.MemberDescriptorType, types.MethodDescriptorType, types.WrapperDescriptorType),
}
_UNKNOWN = object()
_OUTSIDE_WORLD = {"time", "posix", "nt", "io", "_io", "_socket", "select"}
# The native types of these modules have no state that matters but the objects that they refer to.
_TRANSPARENT = {
    *("abc", "builtins", "collections", "datetime", "decimal", "functools", "operator"),
    *("re", "struct", "thread", "types", "typing", "zoneinfo"),
}
_MACHINERY = {f"{__package__}.{name}" for name in ("_compile", "_floats", "_recording", "_watch")}
_CLOCKS = (datetime.datetime, datetime.date)
_DEFINITION = operator.attrgetter("__code__", "__defaults__", "__kwdefaults__")


class Wrapper:
    """An object of Tenon's own, of which only the callable that it wraps matters."""

    __wrapped__: Any


class Watcher:
    """A context manager around one run, on one thread."""

    def __init__(self) -> None:
        self.guards: dict[object, Guard] = {}
        self.obstacle: str | None = None  # why no guards can do
        self._labels: dict[object, str] = {}  # of the guards, for messages
        self._older: dict[int, object] = {}
        self._exposed: set[int] = set()
        self._waiting: list[tuple[object, str]] = []
        self._holders: list[object] = []  # exposed objects that have attributes
        self._classes: set[int] = set()  # of those
        self._loose: set[str] = set()
        self._is_all_loose = False
        self._stored: set[str] = set()
        self._beyond: dict[str, set[str]] = {}  # the attributes that follow a name in paths
        self._started: dict[types.CodeType, Uses] = {}
        self._unstarted: dict[types.CodeType, list[types.FunctionType]] = {}
        self._cells: dict[str, list[object]] = {}
        self._walked: set[tuple[int, int]] = set()
        self._generators: list[tuple[object, bytes, str]] = []
        self._importer: types.FrameType | None = None

    def __enter__(self) -> None:
        self._outer_hook: Any = sys.getprofile()
        sys.setprofile(self._notice)

    def __exit__(self, *exception: object) -> None:
        if sys.getprofile() != self._notice:
            self.obstacle = "it starts or stops a profiler"
        elif self._outer_hook is None or callable(self._outer_hook):
            sys.setprofile(self._outer_hook)
        else:
            self._outer_hook.enable()  # cProfile, before Python 3.12

    def settle(self) -> None:
        """Takes out the guards that the run has broken, which are then an obstacle."""
        for key, guard in list(self.guards.items()):
            if not _private.guards_hold((guard,)):
                self.obstacle = f"it changes `{self._labels[key]}`; do that outside, or in a tensor"
                del self.guards[key]
        for generator, state, label in self._generators:
            if pickle.dumps(generator) != state:
                self.obstacle = f"it draws from `{label}`; use Tenon's random functions"

    # Guards

    def _guard(self, guard: Guard, label: str, part: object = None) -> None:
        key = guard[0], id(guard[1]), part
        if key not in self.guards:
            self.guards[key], self._labels[key] = guard, label

    def probe(self, subject: Any, probe: Callable[[Any], Any], label: str) -> Any:
        """Guards the answer of `probe(subject)`. Each probe of a subject has its own label."""
        answer = probe(subject)
        self._guard((PROBE, subject, probe, answer), label, label)
        return answer

    def _entry(self, entries: dict[Any, Any], key: object) -> Any:
        value = dict.get(entries, key, _UNKNOWN)
        self._guard((ENTRY, entries, key, () if value is _UNKNOWN else (value,)), str(key), key)
        return value

    def _guard_keys(self, owner: object, attributes: dict[str, Any]) -> None:
        guard = INSTANCE, owner, (type(owner), attributes), tuple(attributes)
        self._guard(guard, f"vars({type(owner).__name__})")

    # Attributes

    def _class_values(self, kind: type, name: str, is_certain: bool) -> list[Any]:
        """What each class has under the name, since `super` may get past the first."""
        values: list[Any] = []
        for base in kind.__mro__:
            entries = vars(base)
            if base.__flags__ & MUTABLE_CLASS and (name in entries or (is_certain and not values)):
                self._entry(class_dictionary(base), name)
            if name in entries:
                values.append(entries[name])
        return values

    def _attribute(self, owner: Any, name: str, is_certain: bool) -> Any:
        """Guards an attribute, and gives it; or _UNKNOWN if only running code would tell."""
        kind, attributes = type(owner), attributes_of(owner)
        if issubclass(kind, types.ModuleType) and attributes is not None:
            is_guarded = is_certain or name in attributes
            return self._entry(attributes, name) if is_guarded else _UNKNOWN
        is_own = attributes is not None and name in attributes
        if attributes is not None and (is_own or is_certain):
            self._guard_keys(owner, attributes)
        own = self._entry(attributes, name) if attributes is not None and is_own else _UNKNOWN
        home = owner if issubclass(kind, type) else kind
        values = self._class_values(home, name, is_certain and not is_own)
        if home is owner:  # a class also has the attributes of its metaclass
            self._queue(self._class_values(kind, name, is_certain), name)
        first = type(values[0]) if values else type(None)
        if first is types.MemberDescriptorType and home is kind and kind.__flags__ & MUTABLE_CLASS:
            return (*self.probe(owner, functools.partial(slot_value, values[0]), name), _UNKNOWN)[0]
        is_computed = hasattr(first, "__set__" if is_own else "__get__")
        self._queue(values if is_computed else values[1:], name)
        if is_computed:
            self._queue([own], name)
            return _UNKNOWN
        return own if is_own or not values else values[0]

    def _expose_attributes(self, owner: object, names: Iterable[str]) -> None:
        for name in names:
            self._queue([self._attribute(owner, name, False)], name)

    def _names_of(self, owner: object) -> set[str]:
        """Those that matter out of all its attributes."""
        if isinstance(owner, types.ModuleType) and is_library(owner.__name__):
            return set()
        homes = [vars(base) for base in classes_of(owner) if not is_library(base.__module__)]
        names = {name for home in [attributes_of(owner) or {}, *homes] for name in home}
        return {name for name in names if isinstance(name, str) and not is_dunder(name)}

    def _loosen(self, names: set[str]) -> None:
        if new := names - self._loose:
            self._loose |= new
            for holder in self._holders:
                self._expose_attributes(holder, self._present(holder, new))

    @staticmethod
    def _present(owner: object, names: set[str]) -> set[str]:
        homes = [attributes_of(owner) or {}, *map(vars, classes_of(owner))]
        return {name for home in homes for name in home.keys() & names}

    # Exposing

    def expose(self, values: Iterable[object], label: str) -> None:
        """Tells of older objects that the run may get hold of."""
        self._queue(values, label)
        self._drain()

    def expose_now(self, values: Iterable[object], label: str) -> None:
        """The same during the run, where the hook must not see this work."""
        sys.setprofile(None)
        try:
            self.expose(values, label)
        finally:
            sys.setprofile(self._notice)

    def expose_result(self, leaves: Iterable[object]) -> None:
        """Every replay gives these same objects, so the caller must not have changed them, and
        they must not be new ones that may hold this call's tensors or floats."""
        for leaf in leaves:
            if id(leaf) not in self._older and may_hold_values(leaf):
                kind = type(leaf).__name__
                self.obstacle = f"it returns a new {kind}; use a tuple, named tuple or dictionary"
            else:
                self.expose([leaf], "a result")

    def _queue(self, values: Iterable[object], label: str) -> None:
        for value in values:
            if type(value) not in _ATOMS and id(value) not in self._exposed:
                self._exposed.add(id(value))
                self._older[id(value)] = value
                self._waiting.append((value, label))

    def _drain(self) -> None:
        while self._waiting:
            value, label = self._waiting.pop()
            if not self._is_inert(value):
                self._open(value, label)
            elif type(value) is Parameter:
                self._guard_keys(value, vars(value))

    @staticmethod
    def _is_inert(value: Any) -> bool:
        """Tenon's tensors and native objects are the library's to watch."""
        kind = type(value)
        if kind is types.ModuleType:
            return package_of(value.__name__) == "tenon"
        return kind in _ATOMS or value is _UNKNOWN or (kind is Parameter and not vars(value))

    def _open(self, value: Any, label: str) -> None:
        kind = type(value)
        if issubclass(kind, Wrapper):
            self._queue([getattr(value, "__wrapped__", None)], label)
            return
        if kind is types.FunctionType:
            self._meet_function(value)
        elif kind in (types.MethodType, types.BuiltinFunctionType):
            bound = [value.__self__, getattr(value, "__func__", None)]
            self._queue((part for part in bound if type(part) is not types.ModuleType), label)
        elif not issubclass(kind, type | types.ModuleType):
            self._open_contents(value, label)
        attributes = attributes_of(value)
        if attributes is not None or kind.__flags__ & MUTABLE_CLASS or issubclass(kind, type):
            self._hold(value, attributes)

    def _hold(self, value: Any, attributes: dict[str, Any] | None) -> None:
        self._holders.append(value)
        if attributes is not None and not belongs_to_library(value):
            self._guard_keys(value, attributes)
        names = self._names_of(value) if self._is_all_loose else set()
        self._expose_attributes(value, names | self._present(value, self._loose))
        for base in classes_of(value):
            if id(base) not in self._classes and not is_library(base.__module__):
                self._hold_class(base)

    def _hold_class(self, kind: type) -> None:
        self._classes.add(id(kind))
        self._older[id(kind)] = kind
        if kind.__flags__ & MUTABLE_CLASS:  # it may gain an attribute, or override one
            self.probe(class_dictionary(kind), tuple, f"vars({kind.__name__})")
        # Special methods run without being named.
        methods = [item for name, item in vars(kind).items() if is_dunder(name)]
        self._queue((item for item in methods if callable(item)), kind.__name__)

    def _open_contents(self, value: Any, label: str) -> None:
        native = native_base(type(value))
        if native is Tensor:
            return
        if probe := probe_for(value, native):
            is_array = probe is array_state
            answer = self.probe(value, probe, label)
            self._queue(value.flat if is_array and value.dtype == object else [answer], label)
        if issubclass(native, dict):
            if value is not sys.modules:
                keys, values = tuple(dict.keys(value)), tuple(dict.values(value))
                self._guard((DICT, value, keys, values), label)
                self._queue(
                    [*keys, *values, vars(native).get("default_factory") and value.default_factory],
                    label,
                )
        elif native is list:
            self._guard((LIST, value, None, items := tuple(list.__iter__(value))), label)
            self._queue(items, label)
        elif not probe and native is not object:
            self._open_native(value, native, label)

    def _open_native(self, value: Any, native: type, label: str) -> None:
        if isinstance(value, random.SystemRandom):
            return  # its draws are calls to the outside world
        if isinstance(value, random.Random) or native.__module__.startswith("numpy.random"):
            self._generators.append((value, pickle.dumps(value), label))
        elif hasattr(native, "__next__") or native is _private.Loader:
            self.obstacle = f"it uses the iterator or file `{label}`; do that outside"
        elif native in (operator.attrgetter, operator.methodcaller):
            self._loosen_all()
        elif native.__module__.lstrip("_") in _TRANSPARENT or issubclass(native, tuple):
            attributes = attributes_of(value)
            self._queue((part for part in gc.get_referents(value) if part is not attributes), label)
        elif package_of(native.__module__) not in ("numpy", "tenon") and not callable(value):
            self.obstacle = f"it uses `{label}`, a {native.__name__}, whose changes cannot be seen"

    def _loosen_all(self) -> None:
        if not self._is_all_loose:
            self._is_all_loose = True
            for holder in self._holders:
                self._expose_attributes(holder, self._names_of(holder))

    # Functions

    def _meet_function(self, function: types.FunctionType) -> None:
        if function.__code__ not in self._started:
            self._unstarted.setdefault(function.__code__, []).append(function)
            return
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            contents = cell_value(cell)
            self._guard((CELL, cell, None, contents), name)
            self._cells.setdefault(name, []).extend(contents)
            self._older.update((id(value), value) for value in contents)
        if not is_library(function.__globals__.get("__name__")):
            definition = self.probe(function, _DEFINITION, function.__name__)
            self._queue(definition[1:], f"a default of {function.__name__}")

    def _notice(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if self._importer:
            if event == "return" and frame is self._importer:
                self._importer = None
        elif event == "call":
            self._notice_frame(frame)
        elif event == "c_call":
            self._notice_native_call(argument)

    def _notice_native_call(self, function: Any) -> None:
        name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None)
        is_clock = name in ("now", "utcnow", "today") and function.__self__ in _CLOCKS
        if module in _OUTSIDE_WORLD or is_clock or function is input:
            self.obstacle = f"it calls `{name}`, whose answer may change; pass that in"
        elif module == "_thread" and name.startswith("start_"):
            self.obstacle = "it starts a thread, whose work is not recorded"

    def _notice_frame(self, frame: types.FrameType) -> None:
        module, code = frame.f_globals.get("__name__"), frame.f_code
        if module in ("importlib._bootstrap", "_frozen_importlib"):
            self._importer = frame
        elif module == f"{__package__}._files":
            self.obstacle = "it reads or writes a file; do that outside"
        if self._importer or module in _MACHINERY:
            return
        uses, in_library = self._started.get(code) or uses_of(code), is_library(module)
        if code not in self._started:
            self._start(code, uses)
        variables = frame.f_locals
        for path in uses.paths:
            if path.scope == "local":
                value = variables.get(path.name, _UNKNOWN)
                if not code.co_flags & inspect.CO_OPTIMIZED:  # a class body hides its closure
                    self._queue(self._cells.get(path.name, ()), path.name)
                self._walk(path, value, id(value) in self._older and type(value) not in _ATOMS)
            elif in_library:
                self._loosen(attributes_in(path.steps[1:]))
            else:
                self._walk(path, self._entry(frame.f_globals, path.name), True)
        if uses.reflects and in_library:
            self._reflect_on(variables.values(), package_of(module) == "tenon")
        elif not in_library:
            self._notice_user_frame(frame, uses)
        self._drain()

    def _start(self, code: types.CodeType, uses: Uses) -> None:
        self._started[code] = uses
        for function in self._unstarted.pop(code, ()):
            self._meet_function(function)
        self._stored |= uses.stored
        moved = {name for stored in uses.stored for name in self._beyond.get(stored, ())}
        special = {code.co_name} if is_dunder(code.co_name) else set()
        self._loosen(uses.loose | moved | special)
        self._drain()

    def _notice_user_frame(self, frame: types.FrameType, uses: Uses) -> None:
        if uses.reflects:
            self._loosen_all()
        if uses.unreadable:
            self.obstacle = f"`{frame.f_code.co_name}` calls `{uses.unreadable}`"
        for name, level in uses.imports:
            package = frame.f_globals.get("__package__")
            full = (
                importlib.util.resolve_name("." * level + name, package or "?")
                if package or not level
                else name
            )
            self._queue([self._entry(sys.modules, part) for part in (full, package_of(full))], full)

    def _reflect_on(self, values: Iterable[Any], is_tenon: bool) -> None:
        """A library lists the attributes of its arguments. Tenon picks out a module's members."""
        for value in [value for value in values if id(value) in self._older]:
            if not is_tenon:
                self._expose_attributes(value, self._names_of(value))
            elif isinstance(value, Module):
                members = vars(value).items()
                names = [
                    name for name, item in members if isinstance(item, Module | Parameter | None)
                ]
                self._expose_attributes(value, [*names, *value._buffers])

    def _walk(self, path: Path, value: Any, is_older: bool) -> None:
        name, rest = path.name, path.steps
        if not is_older and (type(value) is not Tensor or name in self._stored):
            self._loosen(attributes_in(rest))
        if not is_older or (id(path), id(value)) in self._walked:
            return
        self._walked.add((id(path), id(value)))
        while rest and name not in self._stored:
            # If some code assigns to this name, another object may come to be here.
            self._beyond.setdefault(name, set()).update(attributes_in(rest))
            if self._is_inert(value):
                return
            step, rest = rest[0], rest[1:]
            if isinstance(step, Item):
                is_plain = type(value) is dict or type(value) is TenonDict
                found = self._entry(value, step.key) if is_plain else _UNKNOWN
            else:
                found = self._attribute(value, step, True)
            if found is _UNKNOWN:
                break
            name, value = step if isinstance(step, str) else name, found
        self._queue([value], name)
        self._loosen(attributes_in(rest))
