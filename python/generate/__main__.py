"""python -m generate ROOT C_FILE PACKAGE_FOLDER"""

import sys
from pathlib import Path

from . import c_source, stubs
from .headers import Headers
from .table import read_table


def main() -> None:
    root, c_file, package = map(Path, sys.argv[1:])
    headers = Headers(root)
    table = read_table(root, headers)
    c_file.write_text(c_source.write(table))
    package.mkdir(parents=True, exist_ok=True)
    for name, text in stubs.write(table, headers).items():
        (package / name).write_text(text)


main()
