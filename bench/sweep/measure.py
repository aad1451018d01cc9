"""Times one case in every library, and makes a record for each direction."""

import argparse
from collections.abc import Iterator
from dataclasses import asdict

import numpy as np
import peers
from cases import TABLE_OF, Point, differentiated
from processes import Memory, Worker
from tables import Record, Reply

from op_table.row import Case
from worker import Digest

PEERS = {"forward": ("numpy", "torch"), "backward": ("torch",)}
RETIMING = 5  # times as long as the first timing
CLEAR_WIN = 1.5  # lesser wins are timed again as losses are, or noise would only ever help Tenon


def agree(ours: list[Digest], theirs: list[Digest], tolerance: float | None) -> bool:
    """Sizes are equal, and nine in ten probes near: a rounding may fall across a step."""
    if [digest[0] for digest in ours] != [digest[0] for digest in theirs]:
        return False
    if tolerance is None:
        return True
    near = []
    for (_, *a), (_, *b) in zip(ours, theirs):
        a, b = (np.array(v + [0] * (max(len(a), len(b)) - len(v))) for v in (a, b))
        scale = np.abs(b[np.isfinite(b)]).max(initial=0.01)
        near += np.isclose(a, b, 0, tolerance * scale, equal_nan=True).tolist()
    return sum(near) >= 0.9 * len(near)


def tolerance_of(case: Case) -> float | None:
    if TABLE_OF[case.op.name] == "random" or case.op.path in peers.UNSPECIFIED:
        return None
    return 0.05 if case.dtype in ("float16", "bfloat16") else 0.002


def key_of(record: Record) -> tuple[object, ...]:
    fields = "op", "size", "dtype", "layout", "seed", "direction", "call", "operands"
    return tuple(record[field] for field in fields)


class Sweep:
    def __init__(self, options: argparse.Namespace, saved: list[Record]) -> None:
        self.options, self.memory = options, Memory()
        self.saved = {key_of(record): record["peers"] for record in saved}
        names = (*options.tenon, *PEERS["forward"])
        self.workers = {name: Worker(name, self.memory, options) for name in names}

    def close(self) -> None:
        for worker in self.workers.values():
            worker.close()

    def records(self, point: Point, directions: list[str]) -> Iterator[Record]:
        case = self.case = point.draw()
        self.loaded: set[str] = set()
        self.order = {
            "operands": self.memory.store(case.operands),
            "writes": case.op.writes,
            "leaves": differentiated(case),
            "deciding": peers.DECIDING_RESULT.get(
                point.op, peers.DECIDING_RESULT.get(case.op.path)
            ),
            "unordered": case.op.path in peers.UNORDERED,
        }
        common = asdict(point) | {"table": TABLE_OF[point.op], "call": peers.tenon_line(case)}
        common["operands"] = " ".join(map(repr, case.operands))
        for direction in directions:
            if direction == "forward" or self.order["leaves"]:
                record = common | {"direction": direction}
                if self.measure(record):
                    yield record

    def ask(self, library: str, direction: str, seconds: float) -> Reply:
        worker = self.workers[library]
        if library in self.loaded:
            return worker.ask(None, direction, seconds)
        if not (line := peers.LINES[library](self.case)):
            return {"failed": "it has no such call"}
        forward = direction == "forward"
        reply = worker.ask(self.order | {"line": line}, "forward", seconds if forward else None)
        if "failed" in reply:
            return reply | {"call": line}
        self.loaded.add(library)
        return (reply if forward else worker.ask(None, direction, seconds)) | {"call": line}

    def measure(self, record: Record) -> bool:
        """Fills in the record. False if it is a backward pass, and the op has none."""
        direction, seconds = record["direction"], self.options.seconds
        ours = {name: self.ask(name, direction, seconds) for name in self.options.tenon}
        if any(reply.get("digest", True) is None for reply in ours.values()):
            return False
        saved = self.saved.get(key_of(record))
        theirs = saved or {name: self.ask(name, direction, seconds) for name in PEERS[direction]}
        digests = [reply["digest"] for reply in ours.values() if "digest" in reply]
        tolerance = tolerance_of(self.case)
        timed = {name: reply for name, reply in theirs.items() if "seconds" in reply}
        agreeing = [
            name
            for name, reply in timed.items()
            if digests and all(agree(digest, reply["digest"], tolerance) for digest in digests)
        ]
        rivals = agreeing or list(timed)  # a different answer does not excuse a slow one
        peer = min(rivals, key=lambda name: timed[name]["seconds"], default=None)
        slowest = max(reply.get("seconds", 0) for reply in ours.values())
        if peer and timed[peer]["seconds"] < CLEAR_WIN * slowest:
            again = {name: reply for name, reply in ours.items() if "seconds" in reply}
            for name, reply in (again if saved else again | {peer: timed[peer]}).items():
                reply.update(self.ask(name, direction, RETIMING * seconds))
            peer = min(rivals, key=lambda name: timed[name]["seconds"])
        record["peers"], record["peer"], record["agrees"] = theirs, peer, bool(agreeing)
        record["seconds"] = {name: r["seconds"] for name, r in ours.items() if "seconds" in r}
        record["failed"] = {name: r["failed"] for name, r in ours.items() if "failed" in r}
        return True
