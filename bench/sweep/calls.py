"""A case as a line of Python for each library, so that nothing stands between timer and call.

By default a library's call is its function of the op's name. peers.py has the exceptions.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from op_table.row import Case, substitute

Rule: TypeAlias = str | Callable[..., str | None] | None  # see `line`

OPERATORS = {"iadd": "+", "isub": "-", "imul": "*", "itruediv": "/", "ifloordiv": "//"}
OPERATORS |= {"imod": "%", "ipow": "**", "iand": "&", "ior": "|", "ixor": "^"}
OPERATORS |= {"ilshift": "<<", "irshift": ">>", "imatmul": "@"}


@dataclass(frozen=True)
class Name:
    """An operand or a dtype in a line of Python."""

    text: str
    shape: tuple[int, ...] = ()

    def __repr__(self) -> str:
        return self.text


def call(function: str, *positional: Any, **named: Any) -> str:
    arguments = [*map(repr, positional), *(f"{key}={value!r}" for key, value in named.items())]
    return f"{function}({', '.join(arguments)})"


def subscript(x: Name, key: tuple[Any, ...]) -> str:
    def text(item: Any) -> str:
        if not isinstance(item, slice):
            return "..." if item is ... else repr(item)
        parts = ("" if part is None else str(part) for part in (item.start, item.stop, item.step))
        return ":".join(parts).removesuffix(":")

    return f"{x}[{', '.join(map(text, key)) or '()'}]"


def same_name(path: str, module: str, *positional: Any, **named: Any) -> str:
    """The call of `module`'s function, method or operator that is named like `path`."""
    home, _, name = path.rpartition(".")
    if home != "Tensor":
        return call(path if home == "F" else f"{module}.{path}", *positional, **named)
    x, *rest = positional
    if name == "__getitem__":
        return subscript(x, rest[0])
    if name == "__setitem__":
        return f"{subscript(x, rest[0])} = {rest[1]!r}"
    if name.strip("_") in OPERATORS:
        return f"{x} {OPERATORS[name.strip('_')]}= {rest[0]!r}"
    return f"{x}.{name}" if name in ("T", "mT") else call(f"{x}.{name}", *rest, **named)


def arguments_for(case: Case, module: str) -> tuple[list[Any], dict[str, Any]]:
    """The operands are called a0, a1 and so on."""
    names = [Name(f"a{place}", x.shape) for place, x in enumerate(case.operands)]
    filled = case.filled(names, lambda dtype: Name(f"{module}.{dtype}"))
    return substitute(filled, lambda item: item.item() if isinstance(item, np.generic) else item)


def line(
    case: Case, module: str, exceptions: Mapping[str, Rule], default: Callable[..., str] = same_name
) -> str | None:
    """The line that does `case` in `module`; None if it cannot.

    `exceptions` has, by a row's name or else its path: None; another function's name; a template
    of the arguments; or a function from the arguments to a line.
    """
    positional, named = arguments_for(case, module)
    rule = exceptions.get(case.op.name, exceptions.get(case.op.path, case.op.path))
    if rule is None or callable(rule):
        return rule(*positional, **named) if rule else None
    if "{" in rule:
        texts = {key: repr(value) for key, value in named.items()}
        return rule.format(*map(repr, positional), **texts)
    return default(rule, module, *positional, **named)
