"""tidy.py BUILD [FILE...]: runs clang-tidy on all cores, over all C files or the named ones.

A kernel file is compiled once for each instruction set, and is checked for the widest alone.
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def tidy(database: str, file: str) -> bool:
    command = ["clang-tidy", "--quiet", "-p", database, file]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        print(result.stdout or result.stderr, end="", flush=True)
    return result.returncode == 0


def main(build: str, *files: str) -> int:
    entries = json.loads(Path(build, "compile_commands.json").read_text())
    last_entry = {entry["file"]: entry for entry in entries}
    with tempfile.TemporaryDirectory() as database:
        Path(database, "compile_commands.json").write_text(json.dumps(list(last_entry.values())))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            passed = list(pool.map(lambda file: tidy(database, file), files or last_entry))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} files are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
