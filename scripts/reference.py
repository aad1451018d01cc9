#!/usr/bin/env python3
"""Writes the C reference, one HTML page made from the public headers, to the path that is given."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from pathlib import Path

HEADERS = Path(__file__).parents[1] / "include/tenon"
FIRST = ["scope", "error", "base", "dtype", "device", "tensor"]  # all the others rest on these
STYLE = """
:root { color-scheme: light dark }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 56em; margin: auto; padding: 1em }
pre { background: #8882; padding: .5em; margin: 1.2em 0 .3em; overflow-x: auto }
p { margin: .3em 0 } a { text-decoration: none } h2 { margin-top: 2em }
"""
COMMENT = r"/\*(?:(?!\*/).)*\*/"
PIECE = re.compile(
    rf"""(?P<comment>{COMMENT})
       | (?P<code>\#(?:\\\n|[^\n])*                       # a directive
                | static\ inline.*?\n\}}
                | \w(?:\{{(?:{COMMENT}|[^{{}}]|\{{[^{{}}]*\}})*\}}|[^;{{])*;)""",
    re.S | re.X,
)
NAME = re.compile(r"#define (\w+)|\} (\w[\w, ]*);$|(tn_\w+)(?:\(|;$)")


@dataclass
class Entry:
    """A comment, and the declarations that follow it."""

    text: str
    declarations: list[str]


def names(declaration: str) -> list[str]:
    """What a declaration defines: itself, and the values of an enum."""
    bare = re.sub(COMMENT, "", declaration, flags=re.S)
    found = [next(filter(None, match.groups())) for match in NAME.finditer(bare)]
    values = re.findall(r"[{,]\s*(TN_\w+)", bare) if re.match(r"(typedef )?enum", bare) else []
    own = found[-1].split(", ") if "typedef" in bare and "{" in bare else found[:1]
    return own + values


def entries(header: str) -> Iterator[Entry]:
    entry, end = Entry("", []), 0
    for piece in PIECE.finditer(header):
        text, apart = piece[0], "\n\n" in header[end : piece.start()]
        end = piece.end()
        if re.match(r"#(?!define)|#define (TENON_|TN_LINKAGE)|/\* clang-format", text):
            continue
        if piece["comment"] or apart:
            yield entry
            entry = Entry("", [])
        if piece["comment"]:
            entry.text = re.sub(r"(?m)^\s*/?\*+ ?", "", text[:-2]).strip()
        else:
            entry.declarations.append(re.sub(r"(?s) \{\n    return.*", ";", text))
    yield entry


def linked(text: str, known: set[str]) -> str:
    def link(word: re.Match[str]) -> str:
        return f'<a href="#{word[0]}">{word[0]}</a>' if word[0] in known else word[0]

    return re.sub(r"\b(?:tn|TN)_\w+|\b\w+\.h\b", link, escape(text))


def prose(text: str, known: set[str]) -> str:
    """Paragraphs, of which an indented one is code."""
    parts = [linked(part, known) for part in text.split("\n\n") if part]
    return "".join(
        f"<pre>{part}</pre>"
        if part.startswith("    ")
        else "<p>" + re.sub(r"`([^`]*)`", r"<code>\1</code>", part) + "</p>"
        for part in parts
    )


def without_attribute(declaration: str) -> str:
    if not declaration.startswith("TN_API "):
        return declaration
    return re.sub(r"\n {7}", "\n", declaration.removeprefix("TN_API "))


def page() -> str:
    paths = [HEADERS / f"{name}.h" for name in FIRST]
    paths += sorted(set(HEADERS.glob("*.h")) - {*paths, HEADERS / "cplusplus.h"})
    headers = {
        path.name: [
            entry for entry in entries(path.read_text()) if entry.text or entry.declarations
        ]
        for path in paths
    }
    every = [d for found in headers.values() for entry in found for d in entry.declarations]
    known = {name for declaration in every for name in names(declaration)} | set(headers)

    html = [f'<!doctype html><meta charset="utf-8"><title>Tenon</title><style>{STYLE}</style>']
    html.append("<h1>Tenon's C API</h1><table>")
    for header, (opening, *_) in headers.items():
        job = re.split(r"[.:]\s", opening.text)[0].rstrip(".")
        html.append(f"<tr><td>{linked(header, known)}<td>{escape(job)}")
    html.append("</table>")
    for header, found in headers.items():
        html.append(f'<h2 id="{header}">{header}</h2>')
        for entry in found:
            html += [f'<a id="{name}"></a>' for d in entry.declarations for name in names(d)]
            if code := "\n".join(map(without_attribute, entry.declarations)):
                html.append(f"<pre>{linked(code, known)}</pre>")
            html.append(prose(entry.text, known))
    return "\n".join(html) + "\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(page())
