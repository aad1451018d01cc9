"""Writes the tables that call.h declares, and a function around each row's expression."""

import json
import re

from .table import Parameter, Row, Table

PRELUDE = """\
/* Generated from python/bindings.def. */
#include "adapters.h"

#define OBJECT(name) (name##_value->object)
#define GIVEN(name) (OBJECT(name) != Py_None)
#define PAIR(name) {name[0], name[1]}
#define SIZES(name) {name[0], name[1], name[2]}

#define ENTRY(name, call) \\
    static PyObject *name(PyObject *self __attribute__((unused)), PyObject *const *arguments, \\
                          Py_ssize_t count, PyObject *keywords) { return call; }
#define FUNCTION(row) \\
    ENTRY(function_##row, tn_py_invoke(&tn_py_bound_##row, arguments, count, keywords))
#define METHOD(row) \\
    ENTRY(method_##row, tn_py_invoke_method(&tn_py_bound_##row, self, arguments, count, keywords))
"""


def quoted(text: str | None) -> str:
    return "NULL" if text is None else json.dumps(text)


def needs_scope(row: Row) -> bool:
    """One call that gives a tensor, and an accessor, leave nothing behind and need none."""
    if row.result.returner == "object" or "unscoped" in row.marks:
        return False
    if row.result.stub != "Tensor":
        return "property" not in row.marks or row.result.returner == "tensor"
    return len(re.findall(r"\btn_\w+\(", row.expression)) > 1 or "tn_py_" in row.expression


def flags(row: Row) -> str:
    operands = [p for p in row.parameters if p.kind.role != "TN_PY_PLAIN"]
    applies = {
        "SCOPED": needs_scope(row),
        "QUICK": row.marks & {"quick", "property", "setter"},
        "LONG": "long" in row.marks and not row.brief,
        "SPREAD": "spread" in row.marks,
        "PROMOTES": operands,
        "ONLY_OPERANDS": operands
        and operands == row.parameters[: row.positional]
        and all(p.kind.optional and p.default == "None" for p in row.parameters[row.positional :]),
        "INEXACT": "inexact" in row.marks,
        "PRODUCT": "product" in row.marks,
        "ONLY_TENSOR": not operands
        and row.positional == 1
        and [p.kind.converter for p in row.parameters] in (["array"], ["tensor"]),
    }
    return " | ".join(f"TN_PY_{flag}" for flag, on in applies.items() if on) or "0"


def declare(place: int, parameter: Parameter) -> str:
    name, kind = parameter.name, parameter.kind
    value = f"{name}_value->{kind.member}" if kind.member else f"{name}_value"
    if kind.optional:
        value = f"GIVEN({name}) ? {value} : {kind.none}"
    return (
        f"    const tn_py_value *{name}_value = &call->values[{place}];\n"
        f"    {kind.c_type} {name} = {value};\n"
    )


def finish(row: Row) -> str:
    result, expression = row.result, row.expression
    if result.returner == "object":
        return f"    return {expression};\n"
    text = "    tn_py_begin(call);\n"
    if result.returner == "outputs":
        room = f"    tn_tensor **out = tn_py_outputs(call, {result.count});\n"
        text = f"{room}    if (!out)\n        return NULL;\n{text}"
        extra = f", &record_{result.stub}" if result.fields else ", NULL"
    else:
        extra = f", &class_{result.stub}" if result.returner == "handle" else ""
    if result.returner in ("none", "self"):
        text += f"    (void)({expression});\n"
    else:
        extra = f", {expression}{extra}"
    return f"{text}    return tn_py_return_{result.returner}(call{extra});\n"


def shortcut(row: Row) -> str:
    if row.brief and "long" in row.marks:
        return f"    call->work = {row.brief} ? 0 : TN_PY_LONG_WORK;\n"
    if row.brief:
        return f"    if (call->work >= TN_PY_LONG_WORK && ({row.brief}))\n        call->work = 0;\n"
    if not row.same:
        return ""
    first = "call->values[0].object"
    return (
        f"    if (tn_py_is_tensor({first}) && ({row.same}))\n        return Py_NewRef({first});\n"
    )


def invoker(row: Row) -> str:
    used = set(re.findall(r"\w+", row.expression + " " + row.result.count))
    locals_ = [declare(i, p) for i, p in enumerate(row.parameters) if p.name in used]
    unused = ["call"] + [p.name for p in row.parameters if p.name in used]
    silence = "".join(f"(void){name}; " for name in unused)
    return (
        f"static PyObject *invoke_{row.symbol}(tn_py_call *call) {{\n"
        f"{''.join(locals_)}    {silence}\n{shortcut(row)}{finish(row)}}}\n"
    )


def parameter_entry(parameter: Parameter) -> str:
    kind = parameter.kind
    listed = "".join(f"{quoted(choice)}, " for choice in kind.choices)
    detail = f"(const char *const[]){{{listed}NULL}}" if listed else kind.detail
    traits = {
        "optional": kind.optional,
        "is_tensor": kind.converter in ("array", "indices", "tensor", "operand"),
        "is_integer": kind.converter in ("int", "int64", "diagonal", "seed"),
        "is_word": kind.member in ("integer", "real") and kind.converter != "count",
    }
    marked = "".join(f", .{trait} = true" for trait, holds in traits.items() if holds)
    return (
        f"    {{.name = {quoted(parameter.name)}, .alias = {quoted(parameter.alias)}, "
        f".convert = tn_py_to_{kind.converter}, .expected = {quoted(kind.expected)}, "
        f".detail = {detail}, .role = {kind.role}{marked}}},\n"
    )


def binding(row: Row) -> str:
    spelled = [p.name + f"={p.default}" * (p.default is not None) for p in row.parameters]
    signature = ", ".join(row.arrange(spelled)) if row.expression else "*args, **kwargs"
    defaults = ", ".join(f"{p.name!r}: {p.default}" for p in row.parameters if p.default)
    entries = "".join(map(parameter_entry, row.parameters))
    fields = [
        quoted(row.name),
        f"invoke_{row.symbol}" if row.expression else "NULL",
        f"(tn_py_parameter[]){{\n{entries}}}" if entries else "NULL",
        f"{len(row.parameters)}, {row.positional}, {flags(row)}",
        quoted(f"({signature})"),
        quoted(row.doc),
        quoted(f"{{{defaults}}}" if defaults else None),
        quoted(row.hint or None),
    ]
    return (
        (invoker(row) if row.expression else "")
        + f'_Static_assert({len(row.parameters)} <= TN_PY_MAX_PARAMETERS, "{row.name}");\n'
        + f"tn_py_binding tn_py_bound_{row.symbol} = {{{', '.join(fields)}}};\n"
    )


def form(home: str, name: str, row: Row) -> str:
    if row.marks & {"property", "setter"}:
        return "SETTER" if "setter" in row.marks else "GETTER"
    return "FUNCTION" if home.startswith("tenon") or name == "__new__" else "METHOD"


def places(table: Table) -> str:
    """The list of places, after the entries that it names."""
    entries, lines = {}, []
    for home, rows in [*table.homes.items(), ("Tensor", table.setters)]:
        for name, row in rows.items():
            kind, entry = form(home, name, row), "NULL"
            if kind in ("FUNCTION", "METHOD"):
                entry = f"{kind.lower()}_{row.symbol}"
                entries[entry] = f"{kind}({row.symbol})\n"
            bound = f"&tn_py_bound_{row.symbol}, TN_PY_{kind}, {entry}"
            lines.append(f"    {{{quoted(home)}, {quoted(name)}, {bound}}},\n")
    listed = f"const tn_py_place tn_py_places[] = {{\n{''.join(lines)}    {{0}}}};\n"
    return "".join(entries.values()) + listed


def write(table: Table) -> str:
    parts = [PRELUDE]
    for name, kind in table.classes.items():
        qualified = quoted(f"{kind.module}.{name}")
        parts.append(
            f"static tn_py_class class_{name} = {{{qualified}, {quoted(kind.doc)}, NULL}};"
        )
    for record in table.records():
        fields = f"{quoted(record.stub)}, {quoted(' '.join(record.fields))}, NULL"
        parts.append(f"static tn_py_record record_{record.stub} = {{{fields}}};")
    parts += map(binding, table.rows())
    classes = "".join(f"&class_{name}, " for name in table.classes)
    records = "".join(f"&record_{record.stub}, " for record in table.records())
    parts.append(f"tn_py_class *const tn_py_classes[] = {{{classes}NULL}};")
    parts.append(f"tn_py_record *const tn_py_records[] = {{{records}NULL}};")
    parts.append(places(table))
    return "\n".join(parts)
