"""coverage.py BUILD [FILE...]: the share of src/'s lines that ran, from gcov's counts in BUILD.

It lists the folders and the files that miss the most lines, and fails under 90%. For each FILE it
lists those lines instead. A line that is compiled several times has run if any copy has.
"""

import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import TypeAlias

ROOT = Path(__file__).resolve().parent.parent
GOAL = 90
NEEDS_AN_NVIDIA_GPU = ("src/backend/cuda/",)

Lines: TypeAlias = dict[int, bool]


def read_lines(build: str) -> dict[str, Lines]:
    """For each file, whether each of its lines ran."""
    notes = sorted(Path(build, "CMakeFiles").resolve().glob("tenon_*.dir/src/**/*.gcno"))
    command = ["gcov", "--json-format", "--stdout", *map(str, notes)]
    reports = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    files: dict[str, Lines] = defaultdict(lambda: defaultdict(bool))
    for report in map(json.loads, reports.splitlines()):
        for entry in report["files"]:
            path = Path(report["current_working_directory"], entry["file"]).resolve()
            if path.is_relative_to(ROOT / "src") and path.exists():
                for line in entry["lines"]:
                    files[str(path.relative_to(ROOT))][line["line_number"]] |= line["count"] > 0
    return {name: ran for name, ran in files.items() if not name.startswith(NEEDS_AN_NVIDIA_GPU)}


def summarize(name: str, files: Collection[Lines]) -> float:
    ran, count = sum(sum(lines.values()) for lines in files), sum(map(len, files))
    print(f"{100 * ran / count:5.1f}%  {count - ran:5} of {count:5} missed  {name}")
    return 100 * ran / count


def main(build: str, *chosen: str) -> int:
    files = read_lines(build)
    for name in chosen:
        for number, text in enumerate((ROOT / name).read_text().splitlines(), 1):
            if not files[name].get(number, True):
                print(f"{name}:{number}:{text}")
    if chosen:
        return 0
    for name in sorted(files, key=lambda name: sum(files[name].values()) - len(files[name]))[:20]:
        summarize(name, [files[name]])
    print()
    for folder in sorted({Path(name).parent for name in files}):
        summarize(f"{folder}/", [ran for name, ran in files.items() if Path(name).parent == folder])
    print()
    return 0 if summarize("in all", files.values()) >= GOAL else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
