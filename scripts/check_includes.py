"""Checks that each folder includes only from those above it, as docs/architecture.md lists them."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Folders on one line are peers, and may include each other.
LAYERS = [
    ["include"],
    ["src/core"],
    ["src/kernel"],
    ["src/backend"],
    ["src/graph"],
    ["src/ops"],
    ["src/autograd", "src/compile"],
    ["src/nn", "src/optim", "src/io", "src/data", "src/distributed"],
    ["python"],
]
DEPTH = {folder: depth for depth, layer in enumerate(LAYERS) for folder in layer}
PUBLIC_API_ONLY = ["command", "examples", "bench"]
STANDARD_HEADERS = {"math.h", "stdarg.h", "stdbool.h", "stddef.h", "stdint.h", "stdio.h"}
STANDARD_HEADERS |= {"cstring", "type_traits"}
INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')


def folder_of(path: Path) -> str | None:
    folders = [*DEPTH, *PUBLIC_API_ONLY]
    return next((folder for folder in folders if path.is_relative_to(ROOT / folder)), None)


def fault(source: Path, name: str) -> str | None:
    """Why `source` may not include `name`, or None if it may."""
    own = folder_of(source)
    places = [source.parent / name, ROOT / "src" / name, ROOT / "include" / name]
    header = next((place.resolve() for place in places if place.is_file()), None)
    if header is None:
        if own == "include" and name not in STANDARD_HEADERS:
            return "a public header includes no dependency's header"
        return None
    other = folder_of(header)
    if other in (own, "include"):
        return None
    if own not in DEPTH:
        return f"{own} uses the public API only"
    if other not in DEPTH or DEPTH[other] > DEPTH[own]:
        return f"{own} may not include from {other}"
    return None


def faults() -> Iterator[str]:
    for top in ["include", "src", "python", *PUBLIC_API_ONLY]:
        for source in sorted((ROOT / top).rglob("*")):
            if source.suffix not in (".c", ".h", ".def", ".inc"):
                continue
            path = source.relative_to(ROOT)
            if folder_of(source) is None:
                yield f"{path}: its folder is not in LAYERS"
                continue
            for number, line in enumerate(source.read_text().splitlines(), 1):
                if (match := INCLUDE.match(line)) and (reason := fault(source, match[1])):
                    yield f"{path}:{number}: {match[1]}: {reason}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or 0)
