"""Times every op of the tests' op table beside NumPy and PyTorch: see docs/performance.md."""

from __future__ import annotations

import argparse
import json
import os
import sys
from contextlib import closing
from dataclasses import fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

import tables
from tables import Record

if TYPE_CHECKING:
    from cases import Point

ROOT = Path(__file__).resolve().parents[2]
DIRECTIONS = ("forward", "backward")
FILTERS = {
    "table": "files of tests/python/op_table, such as reduce",
    "size": "tiny, cache, large",
    "dtype": "f32, f64, bf16, f16, complex, integer",
    "layout": "dense, transposed, strided, broadcast",
    "direction": "forward, backward",
}


def make_parser() -> argparse.ArgumentParser:
    def names(text: str) -> list[str]:
        return text.split(",")

    parser = argparse.ArgumentParser("sweep", description=__doc__)
    add = parser.add_argument_group("which cases").add_argument
    add("ops", nargs="*", metavar="OP", help="names or patterns, such as sum or 'conv*'")
    for name, choices in FILTERS.items():
        add(f"--{name}", type=names, metavar="A,B", help=f"only these: {choices}")
    add("--product", action="store_true", help="every size, dtype and layout, not a sample")
    add("--seed", type=int, default=0, help="redraws the sizes, options and pairings")
    add("--tenon", type=names, default=["py", "c"], metavar="A,B", help="py, c (default: both)")
    add = parser.add_argument_group("saved runs").add_argument
    add("--save", type=Path, metavar="FILE", help="write every case, as lines of JSON")
    add("--saved", type=Path, metavar="FILE", help="take the peers' times from this run")
    add("--under", type=float, metavar="RATIO", help="only the saved cases that were under this")
    add("--fresh", action="store_true", help="time the peers again, although they are saved")
    add("--show", action="store_true", help="time nothing, and report the saved run")
    add = parser.add_argument_group("the report").add_argument
    add("--worst", type=int, default=20, metavar="N", help="cases to list (default: 20)")
    add("--by", type=names, default=[], metavar="A,B", help=f"tables by op, {', '.join(FILTERS)}")
    add("--uncounted", action="store_true", help="say why each case without a peer has none")
    add("--strict", action="store_true", help="fail if an op has no peer and is not known to")
    add = parser.add_argument_group("timing").add_argument
    add("--seconds", type=float, default=0.001, help="to sample each time (default: 0.001)")
    add("--threads", type=int, help="for every library (default: as many as Tenon would use)")
    add("--peer-python", metavar="PATH", help="an interpreter with NumPy and PyTorch")
    add("--build", type=Path, default=Path("build/release"), help="Tenon's build folder")
    return parser


def is_named(op: str, patterns: list[str]) -> bool:
    """By the row's whole name, its function's, or that without its module."""
    path = op.split()[0]
    return any(fnmatchcase(name, p) for name in (op, path, path.split(".")[-1]) for p in patterns)


def is_chosen(record: Record, options: argparse.Namespace) -> bool:
    """A field that the record lacks passes."""
    filters = ((name, getattr(options, name)) for name in FILTERS if name in record)
    named = not options.ops or is_named(record["op"], options.ops)
    return named and all(not wanted or record[name] in wanted for name, wanted in filters)


def read_saved(options: argparse.Namespace) -> list[Record]:
    lines = options.saved.read_text().splitlines() if options.saved else []
    records = (record for record in map(json.loads, lines) if is_chosen(record, options))
    return [r for r in records if options.under is None or tables.worst_ratio(r) < options.under]


def plan(options: argparse.Namespace, saved: list[Record]) -> dict[Point, list[str]]:
    """Each point to time, and its directions."""
    import cases

    if options.under is not None:
        points: dict[Point, list[str]] = {}
        for record in saved:
            point = cases.Point(*(record[field.name] for field in fields(cases.Point)))
            points.setdefault(point, []).append(record["direction"])
        return points
    points_of = cases.every_point if options.product else cases.covering_points
    return {
        point: [name for name in DIRECTIONS if name in (options.direction or DIRECTIONS)]
        for op, table in cases.TABLE_OF.items()
        if is_chosen({"op": op, "table": table}, options)
        for point in points_of(op, options.seed)
        if is_chosen(vars(point), options)
    }


def run(options: argparse.Namespace, saved: list[Record]) -> list[Record]:
    # The table's modules import Tenon. This process only draws operands, and must not spin.
    sys.path += [str(options.build.resolve() / "python"), str(ROOT / "tests/python")]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import measure

    import tenon as tn

    options.threads = options.threads or tn.get_num_threads()
    options.peer_python = options.peer_python or sys.executable
    points, records = plan(options, saved), []
    with (
        closing(measure.Sweep(options, [] if options.fresh else saved)) as sweep,
        open(options.save or os.devnull, "w", buffering=1) as file,
    ):
        for done, (point, directions) in enumerate(points.items()):
            if sys.stderr.isatty():
                print(f"\r{done} of {len(points)}: {point.op}\033[K", end="\r", file=sys.stderr)
            for record in sweep.records(point, directions):
                records.append(record)
                print(json.dumps(record), file=file)
    return records


def without_peers(records: list[Record]) -> set[str]:
    from peers import NO_PEER

    return {r["op"] for r in records} - {r["op"] for r in records if r["agrees"]} - NO_PEER


def main() -> int:
    parser = make_parser()
    options = parser.parse_intermixed_args()
    if not options.saved and (options.show or options.under is not None):
        parser.error("--show and --under need --saved")
    if options.saved and not options.saved.is_file():
        parser.error(f"there is no file {options.saved}; --save makes one")
    if set(options.tenon) - {"py", "c"} or set(options.by) - {"op", *FILTERS}:
        parser.error("--tenon or --by has a name that --help does not list")
    saved = read_saved(options)
    records = saved if options.show else run(options, saved)
    if not records:
        sys.exit("sweep: no case is chosen")
    failures = tables.failures(records)
    parts = [tables.unmatched(records, options.uncounted)]
    parts += [tables.by(records, field) for field in options.by]
    parts += [tables.worst_cases(records, options.worst), tables.totals(records), failures]
    print(*filter(None, parts), sep="\n\n")
    if options.strict and not options.show and (lacking := without_peers(records)):
        sys.exit(f"sweep: bench/sweep/peers.py must say how to call {', '.join(sorted(lacking))}")
    return 1 if failures else 0


sys.exit(main())
