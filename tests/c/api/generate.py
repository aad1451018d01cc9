"""generate.py OUTPUT: writes the C that draws arguments for each public function, and calls it.

An argument of type T comes from `any_T`, and a result goes to `got_T`. Those for enums and structs
are written here, unless api.h has them. A type that has neither stops the build, so no function of
the headers is left out. by_hand.c stands in for those whose arguments must fit each other.
"""

import re
import sys
from pathlib import Path

HERE = Path(__file__).parent
NUMBERS = {"bool", "int", "int64_t", "uint64_t", "size_t", "double"}


def code_of(*paths):
    text = "".join(path.read_text() for path in paths)
    return re.sub(r"/\*.*?\*/|\\\n", " ", text, flags=re.S)


def split(text, mark):
    """The parts of a list, which may hold pointers to functions."""
    parts = re.findall(rf"(?:\([^)]*\)|[^{mark}])+", " ".join(text.split()))
    return [part.strip() for part in parts if part.strip() not in ("", "void")]


def declared(text):
    """The type and name of one parameter. A callback's type is its name."""
    if callback := re.search(r"\(\s*\*(\w+)\)", text):
        return f"{callback[1]}_callback", callback[1]
    c_type, name = re.fullmatch(r"(.*?)\s*(\w+(?:\[\d\])?)", text).groups()
    return c_type, name


def fields_of(body):
    """The type and name of each field of a struct, and of each entry of an array in it."""
    for line in split(body, ";"):
        first, *others = split(line, ",")
        c_type, name = declared(first)
        for field in [name, *(other.lstrip("*") for other in others)]:
            array = re.fullmatch(r"(\w+)\[(\d)\]", field)
            entries = [f"{array[1]}[{i}]" for i in range(int(array[2]))] if array else [field]
            yield from ((c_type, entry) for entry in entries)


def word_for(c_type):
    """`tn_tensor **` is `tensor_pp`, and `const char *` is `const_char_p`."""
    word = re.sub(r"\btn_|_t\b", "", c_type).replace("*", "p")
    return "_".join(word.split())


class Writer:
    def __init__(self, headers):
        self.written = set(re.findall(r"\b((?:any|got)_\w+)\(", code_of(HERE / "api.h")))
        self.lines = [
            '#include "api/api.h"',
        ]
        self.handles = re.findall(r"typedef struct (\w+) \1;", headers)
        self.enums, self.structs, self.defaults = {}, {}, {}
        for body, name in re.findall(r"typedef enum \{([^}]*)\} (\w+);", headers):
            self.enums[name] = len(split(body, ","))
        for body, names in re.findall(r"typedef struct \{([^}]*)\} ([\w, ]+);", headers):
            self.structs |= dict.fromkeys(split(names, ","), (split(names, ",")[0], body))
        for macro, name in re.findall(r"#define (\w+)\(\.\.\.\)\s+TN_OPTIONS\((\w+),", headers):
            self.defaults[name] = macro

    def draw(self, c_type, name, place):
        """The statement that gives `place` a value."""
        name = f'"{name.partition("[")[0]}"'
        target = c_type.removeprefix("const ").removesuffix(" *")
        if target == "tn_tensor" and c_type.endswith("*"):
            return f"any_tensor_in((tn_tensor **)&{place}, {name});"
        if c_type == "void *":
            return ""
        if f"any_{word_for(c_type)}" in self.written:
            value = f"any_{word_for(c_type)}({name})"
        elif c_type in self.enums:
            value = f"({c_type})any_enum({name}, {self.enums[c_type]})"
        elif target in self.handles:
            value = f'any_handle({name}, "{target}")'
        elif target in self.structs and c_type.startswith("const "):
            value = f"{self.struct_function(target)}({name})"
        elif c_type.endswith("*") and not c_type.startswith("const "):
            value = f"any_place({name}, sizeof *{place})"
        else:
            sys.exit(f"tests/c/api/api.h needs any_{word_for(c_type)}, for {c_type}")
        return f"{place} = {value};"

    def struct_function(self, alias):
        """Options keep most of their defaults. Other structs have every field drawn."""
        c_type, body = self.structs[alias]
        function, macro = f"any_{word_for(c_type)}", self.defaults.get(c_type)
        if function not in self.written:
            self.written.add(function)
            steps = [f"*s = *{macro}();"] if macro else []
            for field_type, field in fields_of(body):
                if step := self.draw(field_type, field, f"s->{field}"):
                    wanted = f'if (sets_option("{field.partition("[")[0]}")) ' if macro else ""
                    steps.append(wanted + step)
            self.lines += [
                f"static {c_type} *{function}(const char *name) {{",
                f"{c_type} *s = any_place(name, sizeof *s);",
                "if (!s) return NULL;",
                *steps,
                "return s; }",
            ]
        return function

    def keep(self, c_type, call):
        """The statement that makes `call`, and looks at its result."""
        target = c_type.removesuffix(" *")
        if f"got_{word_for(c_type)}" in self.written:
            return f"got_{word_for(c_type)}({call});"
        if target in self.handles:
            return f'got_handle({call}, "{target}");'
        if c_type in NUMBERS or c_type in self.enums:
            return f"got_double((double){call});"
        return f"(void){call};"

    def function(self, name, result, callee, parameters):
        """A context is made for each call, since each call releases one."""
        pairs = [declared(text) for text in split(parameters, ",")]
        fields = [text + ";" for text in split(parameters, ",")]
        steps = [self.draw(c_type, field, f"a->{field}") for c_type, field in pairs]
        context = "new_context(a->release)" if "release" in parameters else "NULL"
        values = [context if c_type == "void *" else f"a->{field}" for c_type, field in pairs]
        self.lines += [
            f"typedef struct {{ {' '.join(fields) or 'int none;'} }} {name}_arguments;",
            f"static void *draw_{name}(void) {{ {name}_arguments *a = room(sizeof *a);",
            *steps,
            "return a; }",
            f"static void call_{name}(void *arguments) {{ {name}_arguments *a = arguments;",
            "(void)a;",
            self.keep(result, f"{callee}({', '.join(values)})") + " }",
        ]


def main(output):
    headers = code_of(*sorted((HERE / "../../../include/tenon").glob("*.h")))
    prototypes = re.findall(r"^TN_API (?:TN_MUST_USE )?([^(]*?) ?(\w+)\(([^;]*)\);", headers, re.M)
    stand_ins = re.findall(
        r"^(\w[^(\n]*?) ?try_(\w+)\(([^{]*)\) \{", code_of(HERE / "by_hand.c"), re.M
    )
    by_hand = {name: (result, parameters) for result, name, parameters in stand_ins}
    writer = Writer(headers)
    for result, name, parameters in prototypes:
        callee = f"try_{name}" if name in by_hand else name
        if name in by_hand:
            result, parameters = by_hand.pop(name)
            writer.lines.append(f"{result} {callee}({parameters});")
        writer.function(name, result, callee, parameters)
    if by_hand:
        sys.exit(f"by_hand.c stands in for functions that are gone: {', '.join(by_hand)}")
    rows = [f'{{"{name[3:]}", draw_{name}, call_{name}}},' for _, name, _ in prototypes]
    writer.lines += ["const api_function api_functions[] = {", *rows, "};"]
    writer.lines.append(f"const int api_function_count = {len(rows)};\n")
    Path(output).write_text("\n".join(writer.lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
