"""What the C sources say: prototypes, doc comments, error codes and the op table."""

import re
from dataclasses import dataclass
from pathlib import Path

DOC = r"/\*\*\s((?:(?!\*/).)*)\*/\s*"
C_WORDS = {
    "TN_ALL_AXES": "`axis=None`",
    "NULL|TN_NONE": "None",
    "^Tensors of one dtype and": "Tensors of one",  # Python promotes them
    "^Tensors of one dtype": "Tensors",
    r", lent (?:for as long as|until) [^.;]*": "",
    r"\bi(8|16|32|64)\b": r"int\1",
    r"\bu(8|16|32|64)\b": r"uint\1",
    r"\bf(16|32|64)\b": r"float\1",
    r"\btn_(\w+)": r"`\1`",
}


@dataclass
class Prototype:
    header: str
    result: str
    parameters: dict[str, str]  # each name's type
    doc: str


def prose(comment: str) -> str:
    """A comment on one line, in Python's words."""
    text = " ".join(re.sub(r"\n\s*\*", " ", comment).split())
    for pattern, replacement in C_WORDS.items():
        text = re.sub(pattern, replacement, text)
    return text


def parameters(text: str) -> dict[str, str]:
    found = (re.fullmatch(r"\s*(.*?)\s*(\w+)\s*", part, re.S) for part in text.split(","))
    return {match[2]: match[1] for match in found if match and match[1]}


class Headers:
    def __init__(self, root: Path) -> None:
        self.functions: dict[str, Prototype] = {}
        self.types: dict[str, str] = {}  # the doc of each handle
        self.options: dict[str, dict[str, str]] = {}  # the doc of each field of each struct
        for path in sorted((root / "include/tenon").glob("*.h")):
            self.read(path.name, path.read_text())
        errors = (root / "include/tenon/error.h").read_text()
        self.errors = [
            (name, prose(doc))
            for name, doc in re.findall(r"TN_ERROR_(\w+),? +/\*\*<(.*)\*/", errors)
        ]
        rows = re.findall(
            r"^([A-Z]+) *\((\w+), *(\w+),", (root / "src/kernel/ops.def").read_text(), re.M
        )
        self.ops = {name: (form, dtypes) for form, name, dtypes in rows}

    def read(self, header: str, text: str) -> None:
        for doc, result, name, rest in re.findall(
            DOC + r"TN_API ([^(]*?)(\w+)\(([^;]*)\);", text, re.S
        ):
            self.functions[name] = Prototype(header, result.strip(), parameters(rest), prose(doc))
        for doc, name in re.findall(DOC + r"typedef struct (\w+) \w+;", text, re.S):
            self.types[name] = prose(doc)
        for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", text, re.S):
            fields = re.findall(r"(\w+)(?:\[2\])?; +/\*\*<(.*?)\*/", body, re.S)
            self.options[name] = {field: prose(doc) for field, doc in fields}
