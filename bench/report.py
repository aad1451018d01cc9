"""Checks that the libraries agree, and turns their timings into tables."""

import platform
import re
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any, TypeAlias

import numpy as np

import inputs
from workloads import Case

# Relative to the largest value of a digest. Adam's first steps magnify rounding errors.
TOLERANCE, TRAINING_TOLERANCE = 1e-4, 1e-3
KERNELS_LISTED = 30
EAGER_TORCH = ("torch", "torch-openblas")

Report: TypeAlias = dict[str, Any]  # what worker.py or timer.c says of one workload
Machine: TypeAlias = dict[str, Any]  # what limits.c says, or the "gpu"
Kernel: TypeAlias = tuple[str, float, float]  # its name, and its runs and seconds in a step


class Row:
    """One workload's reports, by library. A report has "seconds" only if its time counts."""

    def __init__(
        self,
        workload: str,
        family: str,
        case: Case,
        peers: dict[str, Report],
        ours: dict[str, Report],
    ) -> None:
        self.workload, self.family, self.case = workload, family, case
        self.reports = {name: dict(entry) for name, entry in (peers | ours).items()}
        timed = [name for name, entry in self.reports.items() if "seconds" in entry]
        for name in timed[1:]:
            self.compare(name, timed[0])
        self.peers = [name for name in peers if self.reports[name].get("seconds")]
        self.ours = [name for name in ours if self.reports[name].get("seconds")]
        self.fastest_peer = min(self.peers, key=self.seconds, default=None)
        self.faults = [name for name in ours if "failed" in self.reports[name]]

    def compare(self, name: str, reference: str) -> None:
        tolerance = TRAINING_TOLERANCE if self.family == "train" else TOLERANCE
        got, expected = (np.array(self.reports[key]["digest"]) for key in (name, reference))
        error = np.inf
        if got.shape == expected.shape:
            error = np.max(np.abs(got - expected)) / (np.max(np.abs(expected)) or 1)
        if not error <= tolerance:
            self.reports[name] = {"failed": f"its result differs from {reference}'s by {error:.1e}"}

    def seconds(self, name: str) -> float:
        return self.reports[name]["seconds"]

    def speedup(self, name: str, peers: list[str]) -> float | None:
        """The time of the fastest of `peers` over that of `name`; None unless both count."""
        if name not in self.ours or not peers:
            return None
        return min(map(self.seconds, peers)) / self.seconds(name)

    def eager_speedup(self) -> float | None:
        return self.speedup("py", [name for name in self.peers if name in EAGER_TORCH])

    def share_of_limit(self, machine: Machine) -> float:
        best = self.reports[min(self.ours, key=self.seconds)]
        read = sum(value.bytes for _, value in inputs.in_file_order(self.case))
        traffic = self.case.traffic or read + best["bytes"]
        floor = max(self.case.flops / machine["flops"], traffic / machine["bandwidth"])
        return floor / best["seconds"]


def duration(seconds: float) -> str:
    for unit, scale in [("s", 1), ("ms", 1e-3), ("µs", 1e-6)]:
        if seconds >= 0.9995 * scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def ratio(value: float | None) -> str:
    return f"{value:.2f}x" if value else "-"


def heading(machine: Machine, seed: int | None) -> str:
    sizes = "Sizes as stated" if seed is None else f"Sizes redrawn from seed {seed}"
    if "gpu" in machine:
        return f"{machine['gpu']}\n{sizes}"
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{cpu[1] if cpu else platform.machine()}, {machine['isa']}, {machine['threads']} threads: "
        f"{machine['flops'] / 1e9:.0f} GFLOP/s in f32, {machine['bandwidth'] / 1e9:.0f} GB/s\n"
        + sizes
    )


def kernel_lines(kernels: list[Kernel]) -> Iterator[str]:
    kernels = sorted(kernels, key=lambda kernel: -kernel[2])
    total = ("all kernels", sum(k[1] for k in kernels), sum(k[2] for k in kernels))
    for name, runs, seconds in [total, *kernels[:KERNELS_LISTED]]:
        yield f"    {duration(seconds):>9} {runs:4.0f}x  {name.removeprefix('void ')[:80]}"


def details(row: Row) -> str:
    shapes = " ".join(str(list(value.shape)) for value in row.case.inputs[:4])
    lines = [f"\n{row.workload}: {shapes}"]
    for name, entry in row.reports.items():
        if "seconds" in entry:
            text = (
                f"{duration(entry['seconds']):>9}   first call {duration(entry['first']):>9}   "
                f"peak {entry['peak'] / 1e6:7.1f} MB   {entry['version']}"
            ) + (", from an earlier run" if entry.get("reused") else "")
        elif "failed" in entry:
            text = f"FAILED: {entry['failed']}"
        else:
            text = f"not available: {entry['unavailable']}"
        lines.append(f"  {name:<24}{text}")
        if "kernels" in entry:
            lines += kernel_lines(entry["kernels"])
    return "\n".join(lines)


def cell(row: Row, name: str) -> str:
    if name not in row.ours:
        return "FAILED" if name in row.faults else "n/a"
    return f"{duration(row.seconds(name))} {ratio(row.speedup(name, row.peers)):>6}"


def efficiency(row: Row, machine: Machine) -> str:
    if not row.ours:
        return "-"
    if "gpu" in machine:
        return f"{row.case.flops / min(map(row.seconds, row.ours)) / 1e12:.3g}"
    return f"{row.share_of_limit(machine):.0%}"


def mean_ratio(ratios: list[float | None]) -> str:
    return ratio(geometric_mean(filter(None, ratios))) if all(ratios) else "-"


def markdown(table: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(
        "| " + " | ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) + " |"
        for line in [table[0], rule, *table[1:]]
    )


def summary(rows: list[Row], ours: list[str], machine: Machine) -> str:
    last, meaning = ("TFLOP/s", "arithmetic") if "gpu" in machine else ("of limit", "floor")
    table = [["workload", "fastest peer", "its time", *ours, "eager", last]]
    for family in dict.fromkeys(row.family for row in rows):
        members = [row for row in rows if row.family == family]
        for row in members:
            peer = row.fastest_peer
            table.append(
                [row.workload, peer or "-", duration(row.seconds(peer)) if peer else "-"]
                + [cell(row, name) for name in ours]
                + [ratio(row.eager_speedup())]
                + [efficiency(row, machine)]
            )
        if len(members) > 1:
            means = [mean_ratio([row.speedup(name, row.peers) for row in members]) for name in ours]
            eager = mean_ratio([row.eager_speedup() for row in members])
            table.append([f"*{family}, geometric mean*", "", "", *means, eager, ""])
    notes = [
        "A ratio is the fastest peer's time over Tenon's. 'eager' is eager PyTorch's time over",
        f"that of eager Tenon from Python. '{last}' is the {meaning} over Tenon's best time.",
    ]
    if any(entry.get("reused") for row in rows for entry in row.reports.values()):
        notes.append("Some peers' times are from an earlier run, so these ratios are only a guide.")
    return "\n".join(["", markdown(table), "", *notes])
