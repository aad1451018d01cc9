"""Reads bindings.def, and adds a row for each pointwise function."""

import ast
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from .headers import Headers
from .kinds import ALIASES, KINDS, RESULTS, SPECIAL_ALIASES, Kind, choice, handle, python_object

MARKS = {
    "quick": "keeps the GIL whatever the sizes, as a view should",
    "long": "gives up the GIL whatever the sizes",
    "spread": "takes its last positional parameter written out too: zeros(2, 3)",
    "function": "is not a method",
    "creates": "takes device= and requires_grad=, and is not a method",
    "draws": "takes those and generator=",
    "differs": "means something else in PyTorch, so refuses dim= with the given advice",
    "brief": "keeps the GIL, though long or large, if the given C condition holds",
    "same": "gives its first argument itself if the given C condition holds",
    "property": "is read as an attribute",
    "setter": "sets the property before it",
    "unscoped": "runs outside a scope of its own",
    "inexact": "turns integer operands into floats",
    "product": "under autocast, promotes its operands to the dtype of that",
}
CREATION = "device: Device | None = None, requires_grad: bool = False"
ROW = re.compile(
    r'(?P<marks>(?:@\w+(?:\(".*?"\))? )*)(?P<name>\w+)(?P<head>\(.*?) => (?P<expression>.*?)'
    r'(?: """(?P<doc>.*)""")?'
)


@dataclass
class Parameter:
    name: str
    kind: Kind
    default: str | None
    alias: str | None


@dataclass
class Result:
    returner: str  # tn_py_return_<returner>; "object" if the expression gives one
    stub: str
    count: str = ""  # of the outputs, in C
    fields: tuple[str, ...] = ()  # of a named tuple


@dataclass
class Row:
    symbol: str
    name: str
    doc: str
    hint: str = ""
    expression: str = ""  # empty if every call is refused
    same: str = ""  # when the result is the first argument
    brief: str = ""  # when there is too little work to give up the GIL
    marks: set[str] = field(default_factory=set)
    parameters: list[Parameter] = field(default_factory=list)
    positional_only: int = 0
    positional: int = 0
    result: Result = field(default_factory=lambda: Result("none", "NoReturn"))

    def arrange(self, texts: list[str]) -> list[str]:
        """The parameters' texts, with `/` and `*` among them."""
        first, second = self.positional_only, self.positional
        return [
            *texts[:first],
            *["/"] * (first > 0),
            *texts[first:second],
            *["*"] * (len(texts) > second),
            *texts[second:],
        ]


@dataclass
class HandleClass:
    c_type: str
    module: str
    doc: str


@dataclass
class Table:
    homes: dict[str, dict[str, Row]] = field(default_factory=dict)
    setters: dict[str, Row] = field(default_factory=dict)  # of the Tensor's properties
    classes: dict[str, HandleClass] = field(default_factory=dict)

    def rows(self) -> list[Row]:
        placed = [row for home in self.homes.values() for row in home.values()]
        return list({row.symbol: row for row in [*placed, *self.setters.values()]}.values())

    def records(self) -> list[Result]:
        return [row.result for row in self.rows() if row.result.fields]


class Reader:
    def __init__(self, headers: Headers, text: str) -> None:
        self.headers = headers
        self.table = Table()
        for name, c_type, module in re.findall(r"^\[(\w+): (\w+) in (.*)\]", text, re.M):
            doc = re.sub(
                r"^A counted handle(?: to|:) (.)", lambda m: m[1].upper(), headers.types[c_type]
            )
            self.table.classes[name] = HandleClass(c_type, module, doc)

    def read(self, text: str) -> None:
        home = ""
        for line in re.sub(r"\n +", " ", re.sub(r"(?m)^#.*", "", text)).splitlines():
            line = " ".join(line.split())
            if heading := re.fullmatch(r"\[([\w.]+).*\]", line):
                home = heading[1]
                self.table.homes.setdefault(home, {})
            elif alias := re.fullmatch(r"(\w+) = (\w+)", line):
                self.place(home, alias[1], self.table.homes[home][alias[2]])
            elif refusal := re.fullmatch(r'(\w+) """(.*)"""', line):
                name, hint = refusal.groups()
                doc = f"Always an error: {hint}."
                self.place(home, name, Row(symbol(home, name), name, doc, hint))
            elif line:
                row = self.row(home, line)
                self.place(home, row.name, row)

    def place(self, home: str, name: str, row: Row) -> None:
        if "setter" in row.marks:
            self.table.setters[name] = row
            return
        self.table.homes[home][name] = row
        takes_tensor = not row.expression or (
            row.parameters and row.parameters[0].kind.member == "tensor"
        )
        if home == "tenon":
            methods = self.table.homes.setdefault("Tensor", {})
            methods.pop(name, None)
            if takes_tensor and not row.marks & {"function", "creates"}:
                methods[name] = row

    def row(self, home: str, line: str) -> Row:
        match = ROW.fullmatch(line)
        if not match:
            raise SyntaxError(f"bindings.def: cannot read {line}")
        marks = dict(re.findall(r'@(\w+)(?:\("(.*?)"\))?', match["marks"]))
        if unknown := marks.keys() - MARKS:
            raise SyntaxError(f"bindings.def: {unknown} is not a mark, in {line}")
        name = match["name"]
        row = Row(symbol(home, name) + "_set" * ("setter" in marks), name, match["doc"] or "")
        row.hint, row.expression, row.marks = (
            marks.get("differs", ""),
            match["expression"],
            set(marks),
        )
        row.same, row.brief = marks.get("same", ""), marks.get("brief", "")
        head = parse(match["head"])
        self.add_parameters(row, home, head.args)
        row.result = self.result(head.returns)
        row.doc = "\n\n".join(
            textwrap.fill(part, 88, break_on_hyphens=False) for part in self.describe(row) if part
        )
        if "draws" in marks:
            row.marks.add("creates")
            self.add_parameters(row, home, parse("(*, generator: Generator | None = None)").args)
        if "creates" in row.marks:
            self.add_parameters(row, home, parse(f"(*, {CREATION})").args)
            made = f"tn_py_use(device) ? tn_failure() : ({row.expression})"
            row.expression = f"tn_py_created({made}, requires_grad)"
        return row

    def add_parameters(self, row: Row, home: str, args: ast.arguments) -> None:
        positional = args.posonlyargs + args.args
        row.positional_only += len(args.posonlyargs)
        row.positional += len(positional)
        defaults = (
            [None] * (len(positional) - len(args.defaults)) + args.defaults + args.kw_defaults
        )
        for arg, default in zip(positional + args.kwonlyargs, defaults):
            annotation = arg.annotation or ast.Name(home if arg.arg == "self" else "Array")
            if ast.unparse(annotation) == "Inexact":
                row.marks.add("inexact")
            alias = SPECIAL_ALIASES.get((row.name, arg.arg), ALIASES.get(arg.arg))
            row.parameters.append(
                Parameter(
                    arg.arg,
                    self.kind(annotation),
                    ast.unparse(default) if default else None,
                    None if row.hint and alias == "dim" else alias,
                )
            )

    def kind(self, annotation: ast.expr) -> Kind:
        match annotation:
            case ast.BinOp(left=kind):
                return replace(self.kind(kind), optional=True)
            case ast.Subscript(value=ast.Name("Literal"), slice=choices):
                return choice(*ast.literal_eval(choices))
            case ast.Subscript(value=ast.Name("Object"), slice=stub):
                return python_object(ast.unparse(stub))
            case ast.Name(name) if name in self.table.classes:
                return handle(name, self.table.classes[name].c_type)
        return KINDS[ast.unparse(annotation)]

    def result(self, annotation: ast.expr | None) -> Result:
        match annotation:
            case ast.Subscript(value=ast.Name("Object"), slice=stub):
                return Result("object", ast.unparse(stub))
            case ast.Call(func=ast.Name("Tuple"), args=[count]):
                return Result("outputs", "tuple[Tensor, ...]", ast.literal_eval(count))
            case ast.Call(func=ast.Name(name), args=fields):
                return Result("outputs", name, str(len(fields)), tuple(map(ast.unparse, fields)))
            case ast.Name(name) if name in self.table.classes:
                return Result("handle", name)
        return Result(*RESULTS[ast.unparse(annotation) if annotation else "Tensor"])

    def describe(self, row: Row) -> Iterator[str]:
        """The paragraphs of the docstring, from the C function of that name, or the one called."""
        if row.doc or row.name.startswith("__"):
            yield row.doc
            return
        base = row.name.removesuffix("_")
        candidates = [f"tn_{row.name}", f"tn_{row.name}_numbers", f"tn_{base}_number_"]
        if row.result.stub == "Self" and f"tn_{base}" in self.headers.functions:
            yield f"`{base}`, in place."
            return
        candidates.append(f"tn_{base.removesuffix('_like')}")
        called = re.findall(r"\btn_\w+", row.expression)
        ranked = [name for name in candidates if name in called or "tn_py_" in row.expression]
        name = next((n for n in ranked + called if n in self.headers.functions), None)
        if name is None:
            return
        prototype = self.headers.functions[name]
        given = re.search(rf"\b{name}\((.*)", row.expression)
        ours = {parameter.name for parameter in row.parameters}
        renamed = dict(zip(prototype.parameters, re.split(r"[,)] ?", given[1]) if given else []))
        yield re.sub(
            r"`(\w+)`",
            lambda m: f"`{renamed[m[1]]}`" if renamed.get(m[1]) in ours else m[0],
            prototype.doc,
        )
        for option, doc in self.headers.options.get(f"{name}_options", {}).items():
            if option in ours:
                yield f"`{option}`: {doc}."


def parse(head: str) -> ast.FunctionDef:
    function = ast.parse(f"def f{head}: ...").body[0]
    assert isinstance(function, ast.FunctionDef)
    return function


def symbol(home: str, name: str) -> str:
    """The end of the name of the row's tn_py_binding."""
    return name if home == "tenon" else f"{home.removeprefix('tenon._').lower()}_{name}"


def pointwise_rows(headers: Headers) -> str:
    """Rows for the functions of pointwise.h that take tensors alone, and their in-place forms."""
    functions, methods = ["[tenon]"], ["[Tensor]"]
    for c_name, prototype in headers.functions.items():
        takes_tensors = set(prototype.parameters.values()) == {"tn_tensor *"}
        if (
            prototype.header != "pointwise.h"
            or prototype.result != "tn_tensor *"
            or not takes_tensors
        ):
            continue
        name, operands = c_name.removeprefix("tn_"), list(prototype.parameters)
        form, dtypes = headers.ops.get(name, ("", ""))
        mark = "@inexact " * (dtypes in ("FLOAT", "INEXACT"))
        declared = ", ".join(f"{operand}: Operand" for operand in operands)
        functions.append(f"{mark}{name}({declared}, /) => {c_name}({', '.join(operands)})")
        if form == "UNARY":
            value = f"tn_py_overwrite(self, {c_name}(tn_py_old_values(self)))"
            methods.append(f"{mark}{name}_(self: Target) -> Self => {value}")
        elif form == "BINARY":
            in_place = f"{c_name}_" if f"{c_name}_" in headers.functions else "NULL"
            value = f"tn_py_update({in_place}, {c_name}, self, other)"
            methods.append(f"{mark}{name}_(self: Target, other: Operand) -> Self => {value}")
    return "\n".join(functions + methods)


def read_table(root: Path, headers: Headers) -> Table:
    text = (root / "python/bindings.def").read_text()
    reader = Reader(headers, text)
    reader.read(pointwise_rows(headers))
    reader.read(text)
    return reader.table
