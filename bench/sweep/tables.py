"""What the sweep prints."""

from collections import Counter, defaultdict
from statistics import geometric_mean
from typing import Any, TypeAlias

FLOOR = 0.7

Record: TypeAlias = dict[str, Any]  # one direction of a case, as measure.py makes it
Reply: TypeAlias = dict[str, Any]  # what worker.py says of one
Group: TypeAlias = tuple[str, list[float]]  # a name, and its cases' ratios


def ratios(record: Record) -> dict[str, float]:
    """The peer's time over Tenon's, for each interface."""
    if not record["peer"]:
        return {}
    theirs = record["peers"][record["peer"]]["seconds"]
    return {name: theirs / seconds for name, seconds in record["seconds"].items()}


def worst_ratio(record: Record) -> float:
    return min(ratios(record).values(), default=float("inf"))


def duration(seconds: float) -> str:
    unit, scale = next(
        pair for pair in (("ms", 1e-3), ("µs", 1e-6), ("ns", 0)) if seconds >= pair[1]
    )
    return f"{seconds / (scale or 1e-9):.3g} {unit}"


def title(record: Record) -> str:
    return " ".join(record[field] for field in ("op", "direction", "size", "dtype", "layout"))


def case_lines(record: Record) -> str:
    peer = record["peers"][record["peer"]]
    ours = ", ".join(f"{name} {duration(time)}" for name, time in record["seconds"].items())
    times = f"{ours}; {record['peer']} {duration(peer['seconds'])}"
    return (
        f"{worst_ratio(record):6.2f}x  {title(record)}: {times}\n"
        f"           {record['call']}  on  {record['operands'] or 'nothing'}"
    )


def worst_cases(records: list[Record], count: int) -> str:
    counted = sorted((record for record in records if ratios(record)), key=worst_ratio)[:count]
    return "\n".join([f"The {len(counted)} worst cases:", *map(case_lines, counted)])


def table(heading: str, groups: list[Group]) -> str:
    lines = [f"{heading:44} cases   worst  geometric mean  at 1x or more  under {FLOOR}x"]
    for name, found in groups:
        share = sum(ratio >= 1 for ratio in found) / len(found)
        lines.append(
            f"{name:44}{len(found):6}{min(found):7.2f}x{geometric_mean(found):15.2f}x"
            f"{share:15.1%}{sum(ratio < FLOOR for ratio in found):12}"
        )
    return "\n".join(lines)


def grouped(records: list[Record], field: str) -> list[Group]:
    """A case counts once for each interface."""
    groups = defaultdict(list)
    for record in records:
        for interface, ratio in ratios(record).items():
            groups[interface if field == "interface" else record.get(field, field)].append(ratio)
    return list(groups.items())


def by(records: list[Record], field: str) -> str:
    return table(f"By {field}", sorted(grouped(records, field), key=lambda group: min(group[1])))


def totals(records: list[Record]) -> str:
    fields = ("size", "direction", "interface", "all")
    return table("In all", [group for field in fields for group in grouped(records, field)])


def why_no_peer(record: Record) -> str:
    def reason(reply: Reply) -> str:
        return reply.get("failed", "disagrees" if "seconds" in reply else "no gradient")

    return "; ".join(f"{name}: {reason(reply)}" for name, reply in record["peers"].items())


def unmatched(records: list[Record], in_full: bool) -> str:
    """The cases in which no peer ran, and those in which none that ran agreed."""
    lines = []
    for found, label in (
        ([r for r in records if not r["peer"]], "have no peer"),
        ([r for r in records if r["peer"] and not r.get("agrees", True)], "agree with no peer"),
    ):
        counts = Counter(record["op"] for record in found)
        if found and in_full:
            lines.append(f"{len(found)} cases {label}:")
            lines += [
                f"  {title(r)}: {r['call']} on {r['operands']}: {why_no_peer(r)}" for r in found
            ]
        elif found:
            listed = ", ".join(f"{op} ({count})" for op, count in counts.items())
            lines.append(f"{len(found)} cases {label}: {listed}")
    return "\n".join(lines)


def failures(records: list[Record]) -> str:
    return "\n".join(
        f"FAILED from {name}: {title(record)}: {record['call']} on {record['operands']}: {problem}"
        for record in records
        for name, problem in record["failed"].items()
    )
