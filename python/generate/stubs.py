"""Writes the package's generated files: the stubs of the C modules, and the error codes."""

import re
import textwrap

from .headers import Headers
from .table import Parameter, Row, Table

NOTICE = "# Generated from python/bindings.def and include/tenon.\n"
IMPORTS = """\
import builtins
from collections.abc import Callable, Iterable, Iterator, Sequence
from os import PathLike
from typing import Any, Final, Literal, NamedTuple, NoReturn, SupportsFloat, SupportsIndex, overload

from typing_extensions import Self

from ._derivatives import RemovableHandle
from ._typing import ArrayLike, DTypeLike, Ints
"""
DTYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64
    complex64 complex128""".split()  # noqa: SIM905

# What is written by hand in errors.c, dtype.c, tensor.c and operators.c.
CLASSES = """\
class AxisError(ValueError, IndexError): ...

class LinAlgError(ValueError): ...

class dtype:
    @property
    def name(self) -> str: ...
    @property
    def itemsize(self) -> builtins.int: ...
    @property
    def is_floating_point(self) -> builtins.bool: ...
    @property
    def is_complex(self) -> builtins.bool: ...

_DType = dtype
"""
TENSOR_SLOTS = """\
def __new__(cls, data: Tensor, /) -> Self: ...
@property
def shape(self) -> tuple[builtins.int, ...]: ...
def __hash__(self) -> builtins.int: ...
def __len__(self) -> builtins.int: ...
def __iter__(self) -> Iterator[Tensor]: ...
def __getitem__(self, key: Any, /) -> Tensor: ...
def __setitem__(self, key: Any, value: ArrayLike, /) -> None: ...
def __buffer__(self, flags: builtins.int, /) -> memoryview: ...
def __divmod__(self, other: ArrayLike, /) -> tuple[Tensor, Tensor]: ...
def __eq__(self, other: object, /) -> Tensor: ...  # type: ignore[override]
def __ne__(self, other: object, /) -> Tensor: ...  # type: ignore[override]
"""
UNARY = ["neg", "pos", "abs", "invert"]
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
BITWISE = ["and", "or", "xor", "lshift", "rshift"]
OTHER_BINARY = ["lt", "le", "gt", "ge", "matmul", "rmatmul"]


def operators() -> str:
    lines = [f"def __{name}__(self) -> Tensor: ...\n" for name in UNARY]
    binary = [prefix + name for name in ARITHMETIC + BITWISE for prefix in ("", "r", "i")]
    for name in binary + OTHER_BINARY:
        result = "Self" if name.startswith("i") else "Tensor"
        lines.append(f"def __{name}__(self, other: ArrayLike, /) -> {result}: ...\n")
    return "".join(lines)


def typed(stub: str) -> str:
    """Some functions and methods have the names of types, which would hide those."""
    return re.sub(r"\b(bool|int|float)\b", r"builtins.\1", stub).replace("DTypeClass", "_DType")


def spell(parameter: Parameter, name: str, default: str | None) -> str:
    stub = typed(parameter.kind.stub) + " | None" * parameter.kind.optional
    return f"{name}: {stub}" + f" = {default}" * (default is not None)


def signatures(row: Row, is_method: bool) -> list[str]:
    if not row.expression:
        return ["self, " * is_method + "*args: object, **kwargs: object"]
    texts = []
    for p in row.parameters:
        can_be_left_out = p.alias and not p.default and p is row.parameters[row.positional - 1]
        texts.append(spell(p, p.name, "..." if can_be_left_out else p.default))
    texts += [spell(p, p.alias, "...") for p in row.parameters if p.alias]
    if is_method:
        texts[0] = "cls" if row.name == "__new__" else "self"
    found = [", ".join(row.arrange(texts))]
    if "spread" in row.marks:
        sizes = ["first: SupportsIndex", "second: SupportsIndex", "/", "*rest: SupportsIndex"]
        found.append(", ".join(texts[: row.positional - 1] + sizes + texts[row.positional :]))
    return found


def function(name: str, row: Row, is_method: bool) -> str:
    versions = signatures(row, is_method)
    decorator = "@overload\n" if len(versions) > 1 else ""
    if row.marks & {"property", "setter"}:
        decorator = "@property\n" if "property" in row.marks else f"@{name}.setter\n"
    body = textwrap.indent(f'"""{row.doc}"""' if row.doc else "...", "    ")
    result = typed(row.result.stub)
    return "".join(f"{decorator}def {name}({text}) -> {result}:\n{body}\n" for text in versions)


def class_stub(table: Table, name: str, by_hand: str = "") -> str:
    body = by_hand
    for key, row in table.homes[name].items():
        body += function(key, row, True)
        if name == "Tensor" and key in table.setters:
            body += function(key, table.setters[key], True)
    return f"class {name}:\n{textwrap.indent(body, '    ')}"


def module_stub(table: Table, module: str) -> str:
    parts = [NOTICE + IMPORTS]
    if module == "tenon":
        parts.append(CLASSES + "".join(f"{name}: Final[dtype]\n" for name in DTYPES))
        parts.append(class_stub(table, "Tensor", TENSOR_SLOTS + operators()))
        for record in table.records():
            fields = "".join(f"    {name}: Tensor\n" for name in record.fields)
            parts.append(f"class {record.stub}(NamedTuple):\n{fields}")
    else:
        records = {row.result.stub for row in table.homes[module].values() if row.result.fields}
        names = ", ".join(sorted({"Generator", "Tensor", "_DType", *records}))
        parts.append(f"from ._tenon import {names}\n")
    parts += [class_stub(table, name) for name, c in table.classes.items() if c.module == module]
    parts += [function(name, row, False) for name, row in table.homes[module].items()]
    return "\n".join(parts)


def status_module(headers: Headers) -> str:
    members = "".join(
        f'    {name} = {code}\n    """{doc[0].upper()}{doc[1:]}."""\n'
        for code, (name, doc) in enumerate(headers.errors, 1)
    )
    doc = '    """The `code` of an exception that Tenon raised."""\n\n'
    return f"{NOTICE}import enum\n\n\nclass Status(enum.IntEnum):\n{doc}{members}"


def write(table: Table, headers: Headers) -> dict[str, str]:
    files = {"_status.py": status_module(headers)}
    for module in table.homes:
        if module.startswith("tenon"):
            name = "_tenon" if module == "tenon" else module.removeprefix("tenon.")
            files[f"{name}.pyi"] = module_stub(table, module)
    return files
