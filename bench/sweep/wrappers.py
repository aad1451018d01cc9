"""wrappers.py HEADERS C_FILE OPTIONS_FILE: writes what loops.h describes, for each public op."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Of these headers only the functions in ALSO are ops. The rest make arguments or own results.
NOT_OPS = {
    "base.h",
    "device.h",
    "dlpack.h",
    "dtype.h",
    "error.h",
    "runtime.h",
    "scope.h",
    "tensor.h",
}
ALSO = {"tn_empty", "tn_empty_on", "tn_allclose", "tn_array_equal"}
PROTOTYPE = r"TN_API (tn_tensor \*|tn_status |bool )(\w+)\(([^;()]*)\);"


def ops(folder: Path) -> Iterator[tuple[str, str, str]]:
    for header in sorted(folder.glob("*.h")):
        for result, name, parameters in re.findall(PROTOTYPE, header.read_text()):
            is_op = header.name not in NOT_OPS and result != "bool "
            if (is_op or name in ALSO) and parameters != "void":
                yield result, name, " ".join(parameters.split())


def wrapper(result: str, name: str, parameters: str) -> str:
    arguments = re.findall(r"(\w+)(?:\[\w*\])?(?:,|$)", parameters)
    return f"TIMED({result}, {name}, ({parameters}), ({', '.join(arguments)}))\n"


def main(folder: Path, c_file: Path, options_file: Path) -> None:
    found = list(ops(folder))
    c_file.write_text('#include "loops.h"\n' + "".join(wrapper(*op) for op in found))
    options_file.write_text("".join(f"--wrap={name}\n" for _, name, _ in found))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
