"""Looks at Python's objects for _watch.py: whose they are, and what they hold."""

from __future__ import annotations

import contextvars
import gc
import os
import sys
import threading
import types
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

MUTABLE_CLASS = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_STANDARD_LIBRARY = os.path.dirname(threading.__file__)


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def is_library(module: object) -> bool:
    """Whether a module's globals are no business of the user's. Those of `os` hold `environ`."""
    package = package_of(module)
    if package == "os" or package not in sys.stdlib_module_names:
        return package in ("numpy", "tenon")
    file = getattr(sys.modules.get(package), "__file__", None)  # a user's may have the same name
    return not file or not file.endswith(".py") or file.startswith(_STANDARD_LIBRARY)


def belongs_to_library(value: object) -> bool:
    """Whether it is such a module, or a function of one."""
    if isinstance(value, types.FunctionType):
        return is_library(value.__globals__.get("__name__"))
    return isinstance(value, types.ModuleType) and is_library(value.__name__)


def native_base(kind: type) -> type:
    """The nearest class that is written in C."""
    return next(
        base
        for base in kind.__mro__
        if not base.__flags__ & MUTABLE_CLASS
        or isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        or not (base.__dictoffset__ or "__slots__" in vars(base))
    )


def attributes_of(owner: object) -> dict[str, Any] | None:
    try:
        found = object.__getattribute__(owner, "__dict__")
    except (AttributeError, TypeError):
        return None
    return found if isinstance(found, dict) else None


def classes_of(owner: object) -> list[type]:
    """Those that it may get attributes from."""
    kinds = (*(owner.__mro__ if isinstance(owner, type) else ()), *type(owner).__mro__)
    return [kind for kind in kinds if kind is not object and kind is not type]


def class_dictionary(kind: type) -> dict[str, Any]:
    """The one behind the read-only view that `vars` gives."""
    entries: dict[str, Any] = gc.get_referents(vars(kind))[0]
    return entries


def may_hold_values(value: object) -> bool:
    return gc.is_tracked(value) and not isinstance(value, type | slice)


def is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def slot_value(descriptor: Any, owner: object) -> tuple[Any, ...]:
    try:
        return (descriptor.__get__(owner),)
    except AttributeError:
        return ()


def cell_value(cell: types.CellType) -> tuple[Any, ...]:
    try:
        return (cell.cell_contents,)
    except ValueError:
        return ()


def array_state(array: Any) -> tuple[Any, ...]:
    return array.shape, array.dtype.str, array.tobytes()


def _buffer_state(owner: Any) -> bytes:
    with memoryview(owner) as view:
        return view.tobytes()


def _has_buffer(value: Any) -> bool:
    try:
        memoryview(value).release()
    except (TypeError, ValueError, BufferError):
        return False
    return True


def _thread_state(local: threading.local) -> tuple[Any, ...]:
    return tuple(vars(local).items())


def probe_for(value: object, kind: type) -> Callable[[Any], Any] | None:
    """What reads all the state of a type that keeps it out of sight."""
    numpy = sys.modules.get("numpy")
    probes: list[tuple[Any, Callable[[Any], Any]]] = [
        (numpy.ndarray if numpy else (), array_state),
        ((set, deque, OrderedDict), tuple),
        (weakref.ref, lambda reference: reference()),
        (contextvars.ContextVar, lambda variable: variable.get(None)),
        (threading.local, _thread_state),
    ]
    found = next((probe for kinds, probe in probes if issubclass(kind, kinds)), None)
    return found or (_buffer_state if _has_buffer(value) else None)
