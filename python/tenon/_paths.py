"""Reads from a function's bytecode which of Python's state it can touch.

A path is a variable and the attributes and constant subscripts that follow it directly, as in
`self.config["depth"]`. An attribute of any other value is loose: it may be any object's. So is one
in a pattern that is not known here, which makes new bytecode less precise, but no less safe.
"""

from __future__ import annotations

import dis
import functools
import re
from dataclasses import dataclass, field
from types import CodeType
from typing import Literal, NamedTuple

_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD"}
_OTHER_ATTRIBUTES = {"STORE_ATTR", "DELETE_ATTR", "LOAD_SUPER_ATTR", "IMPORT_FROM"}
_CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT"}
_FILLERS = {"EXTENDED_ARG", "PUSH_NULL", "PRECALL", "NOP"}
_REFLECTION = {
    *("getattr", "hasattr", "setattr", "delattr", "vars", "dir", "__dict__"),
    *("__getattribute__", "__setattr__", "attrgetter", "methodcaller"),
}
_UNREADABLE = {"eval", "exec", "globals", "__import__"}


class Item(NamedTuple):
    """A subscript in a path, where a string is an attribute."""

    key: object


class Path(NamedTuple):
    scope: Literal["global", "local"]
    name: str
    steps: list[str | Item]


@dataclass
class Uses:
    paths: list[Path] = field(default_factory=list)
    loose: set[str] = field(default_factory=set)
    stored: set[str] = field(default_factory=set)  # attributes, globals and closure variables
    imports: list[tuple[str, int]] = field(default_factory=list)  # each with its level
    reflects: bool = False  # it computes the names of attributes
    unreadable: str | None = None  # a built-in that it calls, which can do anything


class _Instruction(NamedTuple):
    op: str
    argument: object
    is_joined: bool  # control can come from elsewhere than the instruction before


def _instructions(code: CodeType) -> list[_Instruction]:
    found, is_joined = [], False
    for each in dis.get_instructions(code):
        is_joined |= each.is_jump_target
        if each.opname in _FILLERS:
            continue
        if "FAST" in each.opname and isinstance(each.argval, tuple):  # two in one
            first = "STORE_FAST" if each.opname.startswith("STORE") else "LOAD_FAST"
            second = "STORE_FAST" if each.opname.endswith("STORE_FAST") else "LOAD_FAST"
            found.append(_Instruction(first, each.argval[0], is_joined))
            found.append(_Instruction(second, each.argval[1], False))
        else:
            is_subscript = each.opname == "BINARY_OP" and each.argrepr == "[]"
            op = "BINARY_SUBSCR" if is_subscript else each.opname
            found.append(_Instruction(op, each.argval, is_joined))
        is_joined = False
    return found + [_Instruction("END", None, True)] * 4


def _follow(code: list[_Instruction], at: int) -> tuple[list[str | Item], int]:
    """The steps that start at an instruction, and the place after them."""
    steps: list[str | Item] = []
    while not code[at].is_joined:
        this, following = code[at : at + 2]
        if this.op in _ATTRIBUTES:
            steps.append(str(this.argument))
            at += 1
        elif this.op in _CONSTANTS and following == ("BINARY_SUBSCR", following.argument, False):
            steps.append(Item(this.argument))
            at += 2
        else:
            break
    return steps, at


def _scope(op: str) -> Literal["global", "local"] | None:
    if op.endswith(("_GLOBAL", "_GLOBALS")) or op == "LOAD_NAME":
        return "global"
    return "local" if op.endswith("DEREF") or op.startswith("LOAD_FAST") else None


def _constant_name(code: list[_Instruction], at: int) -> str | None:
    """The name, if the arguments that start here are a path, a string and maybe a constant."""
    if not _scope(code[at].op):
        return None
    at = _follow(code, at + 1)[1]
    name, end = code[at], code[at + 2 if code[at + 1].op in _CONSTANTS else at + 1]
    is_whole = end.op.startswith("CALL") and not end.is_joined and not name.is_joined
    is_name = name.op == "LOAD_CONST" and isinstance(name.argument, str)
    return str(name.argument) if is_whole and is_name else None


def _note_global(uses: Uses, name: str, code: list[_Instruction], after: int) -> None:
    if name in ("getattr", "hasattr") and (attribute := _constant_name(code, after)):
        uses.loose.add(attribute)
    elif name in _UNREADABLE:
        uses.unreadable = name
    else:
        uses.reflects |= name in _REFLECTION


def attributes_in(steps: list[str | Item]) -> set[str]:
    return {step for step in steps if isinstance(step, str)}


@functools.lru_cache(maxsize=2048)
def uses_of(function: CodeType) -> Uses:
    uses, code, at = Uses(), _instructions(function), 0
    assigned = {each.argument for each in code if each.op == "STORE_FAST"}
    while at < len(code):
        op, name = code[at].op, str(code[at].argument)
        at += 1
        if op.startswith(("STORE", "DELETE")) and op.endswith(("ATTR", "GLOBAL", "DEREF")):
            uses.stored.add(name)
        if scope := _scope(op):
            if scope == "global":
                _note_global(uses, name, code, at)
            steps, at = _follow(code, at) if op.startswith("LOAD") else ([], at)
            uses.reflects |= not _REFLECTION.isdisjoint(attributes_in(steps))
            if scope == "local" and name in assigned:
                uses.loose |= attributes_in(steps)
            elif (path := Path(scope, name, steps)) not in uses.paths:
                uses.paths.append(path)
        elif op in _ATTRIBUTES or op in _OTHER_ATTRIBUTES:
            uses.loose.add(name)
            uses.reflects |= name in _REFLECTION
        elif op == "IMPORT_NAME":
            level = code[at - 3].argument
            uses.imports.append((name, level if isinstance(level, int) else 0))
        elif op == "LOAD_CONST" and "{" in name:  # str.format reads attributes
            uses.loose.update(re.findall(r"\.(\w+)", name))
        elif op == "MATCH_CLASS":
            uses.reflects = True
    return uses
